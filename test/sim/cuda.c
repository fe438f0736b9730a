// A simulated libcuda, whose "device memory" is the heap.
#include "sim.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NO_DEVICE = 100, JIT_COMPILER_NOT_FOUND = 221, NOT_FOUND = 500, UNKNOWN = 999 };

#ifdef COMPAT_DRIVERS
// The note by which a forward-compatibility library names the hosts it runs on.
#define NOTE "{\"Format\": 1, \"CUDA Version\": \"13.1\", \"Driver\": [" COMPAT_DRIVERS "], \"Device\": [1, 2]}"
__attribute__((section(".note.cuda.fwd_compatibility"), used, aligned(4))) static const struct {
	unsigned owner_size, content_size, type;
	char owner[20], content[sizeof NOTE];
} note = {sizeof "NVIDIA Corporation", sizeof NOTE, 0, "NVIDIA Corporation", NOTE};
#endif

static int count;

int cuInit(unsigned flags) {
	int minors[MAX_GPUS];
	count = visible_gpus(minors);
	return !granted("/dev/nvidiactl") || !granted("/dev/nvidia-uvm") ? UNKNOWN : count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *n) { *n = count; return SUCCESS; }
int cuDeviceGet(int *device, int index) { *device = index; return SUCCESS; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &count; return SUCCESS; }
int cuCtxSetCurrent(void *context) { return SUCCESS; }
int cuMemAlloc_v2(void **memory, size_t size) { *memory = malloc(size); return SUCCESS; }
int cuMemcpyDtoH_v2(void *host, void *memory, size_t size) { memcpy(host, memory, size); return SUCCESS; }

// The simulated GPU knows one kernel, that of cuda-check. Like the real library, this loads the compiler by name.
int cuModuleLoadData(const char **module, const char *ptx) {
	*module = ptx;
	return dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW) ? SUCCESS : JIT_COMPILER_NOT_FOUND;
}

int cuModuleGetFunction(char **kernel, char *module, const char *name) { return (*kernel = strstr(module, name)) ? SUCCESS : NOT_FOUND; }

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned by, unsigned bz, unsigned threads, unsigned ty, unsigned tz, unsigned shared, void *stream, void **arguments) {
	unsigned *out = *(unsigned **)arguments[0], addend = *(unsigned *)arguments[1];
	for (unsigned i = 0; i < blocks * threads; i++)
		out[i] = i * i + addend;
	return SUCCESS;
}
