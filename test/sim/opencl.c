// A simulated libnvidia-opencl: one platform, as much of it as an ICD loader asks for.
#include <string.h>

enum { PLATFORM_NAME = 0x902, PLATFORM_EXTENSIONS = 0x904 };

int clGetPlatformInfo(void *platform, unsigned what, size_t size, void *value, size_t *needed) {
	const char *text = what == PLATFORM_EXTENSIONS ? "cl_khr_icd" : what == PLATFORM_NAME ? "Simulated NVIDIA CUDA" : "NV";
	if (value)
		strncpy(value, text, size);
	if (needed)
		*needed = strlen(text) + 1;
	return 0;
}

static int device_ids(void *platform, unsigned long type, unsigned size, void *ids, unsigned *count) {
	if (count)
		*count = 1;
	return 0;
}

static void *dispatch[256] = {[1] = clGetPlatformInfo, [2] = device_ids};
static void *platform = dispatch;

int clIcdGetPlatformIDsKHR(unsigned size, void **platforms, unsigned *count) {
	if (platforms)
		*platforms = &platform;
	if (count)
		*count = 1;
	return 0;
}

void *clGetExtensionFunctionAddress(const char *name) {
	if (!strcmp(name, "clIcdGetPlatformIDsKHR"))
		return clIcdGetPlatformIDsKHR;
	return strcmp(name, "clGetPlatformInfo") ? NULL : clGetPlatformInfo;
}
