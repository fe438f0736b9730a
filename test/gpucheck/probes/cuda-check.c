// cuda-check has the driver compile a kernel from PTX, runs it on the first GPU
// and checks each result. It needs no CUDA SDK.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum { BLOCKS = 16, THREADS = 64, ADDEND = 7 };

// out[i] = i * i + addend. The target is old, so that every driver must compile it.
static const char ptx[] =
	".version 6.0\n"
	".target sm_50\n"
	".address_size 64\n"
	".visible .entry squares(.param .u64 out, .param .u32 addend) {\n"
	"	.reg .u32 %block, %width, %thread, %i, %value;\n"
	"	.reg .u64 %base, %place;\n"
	"	mov.u32 %block, %ctaid.x;\n"
	"	mov.u32 %width, %ntid.x;\n"
	"	mov.u32 %thread, %tid.x;\n"
	"	mad.lo.u32 %i, %block, %width, %thread;\n"
	"	ld.param.u32 %value, [addend];\n"
	"	mad.lo.u32 %value, %i, %i, %value;\n"
	"	ld.param.u64 %base, [out];\n"
	"	cvta.to.global.u64 %base, %base;\n"
	"	mad.wide.u32 %place, %i, 4, %base;\n"
	"	st.global.u32 [%place], %value;\n"
	"	ret;\n"
	"}\n";

#define CALL(name, ...) \
	if ((result = ((int (*)())dlsym(cuda, name))(__VA_ARGS__))) \
		return printf("%s failed with CUDA error %d\n", name, result), 1

int main(void) {
	int result, count, device;
	unsigned addend = ADDEND, copy[BLOCKS * THREADS] = {0};
	struct link_map *map;
	void *context, *memory, *module, *kernel, *arguments[] = {&memory, &addend};
	// A cached result would spare the compiler.
	setenv("CUDA_CACHE_DISABLE", "1", 1);
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda || dlinfo(cuda, RTLD_DI_LINKMAP, &map))
		return puts(dlerror()), 1;
	CALL("cuInit", 0);
	CALL("cuDeviceGetCount", &count);
	CALL("cuDeviceGet", &device, 0);
	CALL("cuDevicePrimaryCtxRetain", &context, device);
	CALL("cuCtxSetCurrent", context);
	CALL("cuModuleLoadData", &module, ptx);
	CALL("cuModuleGetFunction", &kernel, module, "squares");
	CALL("cuMemAlloc_v2", &memory, sizeof copy);
	CALL("cuLaunchKernel", kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, NULL, arguments, NULL);
	CALL("cuMemcpyDtoH_v2", copy, memory, sizeof copy);
	for (unsigned i = 0; i < BLOCKS * THREADS; i++)
		if (copy[i] != i * i + ADDEND)
			return printf("result %u is %u, and should be %u\n", i, copy[i], i * i + ADDEND), 1;
	printf("CUDA works on %d GPUs through %s\n", count, realpath(map->l_name, NULL));
}
