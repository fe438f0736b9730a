// A simulated nvidia-cuda-mps-control. In place of a daemon and its pipes, each
// setting is a file in the pipe directory, which only "-d" makes usable.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
	const char *dir = getenv("CUDA_MPS_PIPE_DIRECTORY");
	char verb[4], name[64], value[64] = "";
	if (!dir || chdir(dir))
		return puts("no pipe directory"), 1;
	if (argc > 1 && !strcmp(argv[1], "-d"))
		return !fopen("control", "w");
	if (access("control", F_OK))
		return puts("no MPS control daemon"), 1;
	if (scanf("%3[a-z]_%63[a-z_] %63[^\n]", verb, name, value) < 2)
		return !!unlink("control"); // quit
	FILE *setting = fopen(name, strcmp(verb, "set") ? "r" : "w");
	if (setting && !strcmp(verb, "set"))
		return fputs(value, setting) < 0;
	return !setting || !fgets(value, sizeof value, setting) || puts(value) < 0;
}
