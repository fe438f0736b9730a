// A simulated nvidia-smi. Like the real one it loads NVML by name, and lists
// the GPUs in the form of "nvidia-smi -L".
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// The real one runs on any old glibc, such as our image's. Since 2.34 these three have a later version by default.
#ifdef __x86_64__
#define OLDEST "@GLIBC_2.2.5"
#else
#define OLDEST "@GLIBC_2.17"
#endif
__asm__(".symver dlopen, dlopen" OLDEST "; .symver dlsym, dlsym" OLDEST "; .symver start_main, __libc_start_main" OLDEST);
int start_main(void *, int, char **, void *, void *, void *, void *);
int __wrap___libc_start_main(void *entry, int argc, char **argv, void *init, void *fini, void *loader_fini, void *stack) {
	return start_main(entry, argc, argv, init, fini, loader_fini, stack);
}

#define CALL(name) ((int (*)())dlsym(nvml, name))

int main(int argc, char **argv) {
	char version[96], name[96], uuid[96];
	unsigned count;
	void *gpu, *mig, *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
	if (!nvml)
		return puts("nvidia-smi could not find libnvidia-ml.so.1"), 12;
	if (CALL("nvmlInit_v2")())
		return puts("nvidia-smi could not reach the driver"), 9;
	CALL("nvmlSystemGetDriverVersion")(version, sizeof version);
	if (strcmp(version, VERSION))
		return printf("nvidia-smi %s does not match NVML %s\n", VERSION, version), 18;
	if (argc > 1 && !strcmp(argv[1], "--version"))
		return printf("Simulated NVIDIA driver %s\n", version) < 0;
	CALL("nvmlDeviceGetCount_v2")(&count);
	int list_only = argc > 1 && !strcmp(argv[1], "-L");
	if (!count)
		return list_only ? (puts("No devices found."), 0) : (puts("No devices were found"), 6);
	if (!list_only)
		printf("Simulated NVIDIA driver %s\n", version);
	for (unsigned i = 0; i < count; i++) {
		if (CALL("nvmlDeviceGetHandleByIndex_v2")(i, &gpu))
			continue;
		CALL("nvmlDeviceGetName")(gpu, name, sizeof name);
		CALL("nvmlDeviceGetUUID")(gpu, uuid, sizeof uuid);
		printf("GPU %u: %s (UUID: %s)\n", i, name, uuid);
		for (unsigned slot = 0; !CALL("nvmlDeviceGetMigDeviceHandleByIndex")(gpu, slot, &mig); slot++) {
			CALL("nvmlDeviceGetUUID")(mig, uuid, sizeof uuid);
			printf("  MIG 1g.5gb      Device  %u: (UUID: %s)\n", slot, uuid);
		}
	}
}
