// probe reports what a program in a container can reach.
#define _GNU_SOURCE
#include "sim.h"
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

// load prints the file that the real loader picks for a name.
static int load(const char *name) {
	struct link_map *map;
	void *library = dlopen(name, RTLD_NOW);
	if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map))
		return puts(dlerror()), 1;
	printf("%s => %s\n", name, realpath(map->l_name, NULL));
	return 0;
}

static int open_node(const char *path) {
	printf("%s %s\n", path, granted(path) ? "granted" : errno == ENOENT ? "absent" : "denied");
	return 0;
}

// answer prints what the kernel says to opening a node, which a real driver makes telling.
static int answer(const char *path) {
	printf("%s: %s\n", path, open(path, O_RDWR) < 0 ? strerror(errno) : "opened");
	return 0;
}

static int connect_to(const char *path) {
	struct sockaddr_un address = {AF_UNIX};
	strncpy(address.sun_path, path, sizeof address.sun_path - 1);
	return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) ? perror(path), 1 : 0;
}

// opencl prints the first platform that an ICD loader finds.
static int opencl(const char *name) {
	char text[64];
	void *platform, *loader = dlopen(name, RTLD_NOW);
	if (!loader || ((int (*)())dlsym(loader, "clGetPlatformIDs"))(1, &platform, NULL))
		return puts("no OpenCL platform"), 1;
	((int (*)())dlsym(loader, "clGetPlatformInfo"))(platform, 0x902, sizeof text, text, NULL);
	return puts(text) < 0;
}

int main(int argc, char **argv) {
	struct { const char *name; int (*run)(const char *); } verbs[] = {
		{"load", load}, {"open", open_node}, {"answer", answer}, {"connect", connect_to}, {"opencl", opencl}};
	for (int v = 0; v < 5 && argc > 2; v++) {
		if (strcmp(argv[1], verbs[v].name))
			continue;
		int failed = 0;
		for (int i = 2; i < argc; i++)
			failed |= verbs[v].run(argv[i]);
		return failed;
	}
	return puts("usage: probe load|open|answer|connect|opencl NAME..."), 2;
}
