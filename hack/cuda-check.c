// cuda-check fills memory on the first GPU and reads it back. It needs no CUDA SDK.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

#define CALL(name, ...) \
	if ((result = ((int (*)())dlsym(cuda, name))(__VA_ARGS__))) \
		return printf("%s failed with CUDA error %d\n", name, result), 1

int main(void) {
	int result, count;
	unsigned char copy[256] = {0};
	struct link_map *map;
	void *context, *memory, *cuda = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda || dlinfo(cuda, RTLD_DI_LINKMAP, &map))
		return puts(dlerror()), 1;
	CALL("cuInit", 0);
	CALL("cuDeviceGetCount", &count);
	CALL("cuDevicePrimaryCtxRetain", &context, 0);
	CALL("cuCtxSetCurrent", context);
	CALL("cuMemAlloc_v2", &memory, sizeof copy);
	CALL("cuMemsetD8_v2", memory, 42, sizeof copy);
	CALL("cuMemcpyDtoH_v2", copy, memory, sizeof copy);
	if (copy[0] != 42 || copy[sizeof copy - 1] != 42)
		return puts("the GPU returned other bytes than were written"), 1;
	printf("CUDA works on %d GPUs through %s\n", count, map->l_name);
}
