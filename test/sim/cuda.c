// A simulated libcuda, whose "device memory" is the heap.
#include "sim.h"
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NO_DEVICE = 100, UNKNOWN = 999 };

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
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &count; return SUCCESS; }
int cuCtxSetCurrent(void *context) { return SUCCESS; }
int cuMemAlloc_v2(void **memory, size_t size) { *memory = malloc(size); return SUCCESS; }
int cuMemsetD8_v2(void *memory, unsigned char value, size_t size) { memset(memory, value, size); return SUCCESS; }
int cuMemcpyDtoH_v2(void *host, void *memory, size_t size) { memcpy(host, memory, size); return SUCCESS; }
