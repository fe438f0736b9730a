// graphics-check opens an NVIDIA GPU through the machine's own Vulkan or EGL
// loader. It needs no headers, and exits with 77 if there is no such loader.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifndef VENDOR_ID
#define VENDOR_ID 0x10de
#define VENDOR_NAME "NVIDIA"
#endif

enum { ABSENT = 77, MAX_DEVICES = 64 };

static void *loader;
#define CALL(type, name) ((type (*)())dlsym(loader, name))

static int vulkan(void) {
	enum { INSTANCE_INFO = 1, QUEUE_INFO = 2, DEVICE_INFO = 3 };
	struct { int type; void *next; uint32_t flags; void *application; uint32_t layers; void *layer_names; uint32_t extensions; void *extension_names; }
		instance_info = {INSTANCE_INFO};
	float priority = 1;
	struct { int type; void *next; uint32_t flags, family, count; float *priorities; } queue_info = {QUEUE_INFO, .count = 1, .priorities = &priority};
	struct { int type; void *next; uint32_t flags, queues; void *queue_infos; void *unused[5]; } device_info = {DEVICE_INFO, .queues = 1, .queue_infos = &queue_info};
	struct { uint32_t api, driver, vendor, device, type; char name[256]; uint64_t rest[128]; } properties;
	void *instance, *device, *gpus[MAX_DEVICES];
	uint32_t count = MAX_DEVICES;

	int result = CALL(int, "vkCreateInstance")(&instance_info, NULL, &instance);
	if (result || (result = CALL(int, "vkEnumeratePhysicalDevices")(instance, &count, gpus)) < 0)
		count = 0;
	for (uint32_t i = 0; i < count; i++) {
		CALL(void, "vkGetPhysicalDeviceProperties")(gpus[i], &properties);
		if (properties.vendor != VENDOR_ID)
			continue;
		if ((result = CALL(int, "vkCreateDevice")(gpus[i], &device_info, NULL, &device)))
			return printf("vkCreateDevice failed with error %d\n", result), 1;
		return printf("Vulkan made a device on %s\n", properties.name), 0;
	}
	return printf("Vulkan's result is %d\nVulkan finds no " VENDOR_NAME " GPU\n", result), 1;
}

#define EXTENSION(type, name) ((type (*)())CALL(void *, "eglGetProcAddress")(name))

static int egl(void) {
	enum { PLATFORM_DEVICE = 0x313f, VENDOR = 0x3053, OPENGL_API = 0x30a2, GL_RENDERER = 0x1f01 };
	void *gpus[MAX_DEVICES];
	int count;
	if (!EXTENSION(int, "eglQueryDevicesEXT") || !EXTENSION(int, "eglQueryDevicesEXT")(MAX_DEVICES, gpus, &count))
		count = 0;
	for (int i = 0; i < count; i++) {
		void *display = EXTENSION(void *, "eglGetPlatformDisplayEXT")(PLATFORM_DEVICE, gpus[i], NULL);
		if (!CALL(int, "eglInitialize")(display, NULL, NULL) || !strstr(CALL(char *, "eglQueryString")(display, VENDOR), VENDOR_NAME))
			continue;
		CALL(int, "eglBindAPI")(OPENGL_API);
		void *context = CALL(void *, "eglCreateContext")(display, NULL, NULL, NULL);
		if (!context || !CALL(int, "eglMakeCurrent")(display, NULL, NULL, context))
			return printf("EGL made no context: error %#x\n", CALL(int, "eglGetError")()), 1;
		return printf("EGL made an OpenGL context on %s\n", EXTENSION(char *, "glGetString")(GL_RENDERER)), 0;
	}
	return puts("EGL finds no " VENDOR_NAME " GPU"), 1;
}

int main(int argc, char **argv) {
	int is_vulkan = argc == 2 && !strcmp(argv[1], "vulkan");
	if (!is_vulkan && (argc != 2 || strcmp(argv[1], "egl")))
		return puts("usage: graphics-check vulkan|egl"), 2;
	if (!(loader = dlopen(is_vulkan ? "libvulkan.so.1" : "libEGL.so.1", RTLD_NOW)))
		return puts(dlerror()), ABSENT;
	return is_vulkan ? vulkan() : egl();
}
