// A simulated libnvidia-ml, with the calls that we and NVIDIA's programs for Kubernetes make.
//
// A test steers it through the plain file /tmp/nvidia-sim, one setting a line:
// hang, crash, nonsense, trace, "brand N", "lost MINOR", "busy MINOR", "mig MINOR GI CI",
// "version V" to stand in among other files, "gfx GI" for the instance that has graphics, "nvlink MINOR MINOR",
// "dead MINOR" for a GPU that does not initialise, "advice MINOR ACTION" for the driver's from 565 on, "remap MINOR" for one that
// is pending, "fabric STATE", "arch MAJOR", or "process MINOR GI PID MIB". Where that file is not in view, as in a
// container, the MIG devices are those in the module's procfs whose capabilities are granted.
#include "sim.h"
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15, OPERATING_SYSTEM = 17, IN_USE = 19 };
enum { MAX_MIG = 7, MAX_PROCESSES = 4, BUS_OF_MINOR_0 = 0xf0, BRAND_NVIDIA = 14 };

typedef struct { unsigned pid; unsigned long long bytes; unsigned gi, ci; } process;

typedef struct device {
	int index, minor, error, is_mig, gi, ci, mig_count, advice, remap, process_count;
	struct device *mig, *linked;
	process processes[MAX_PROCESSES];
} device;

typedef struct {
	char legacy_bus_id[16];
	unsigned domain, bus, device, device_id, subsystem_id;
	char bus_id[32];
} pci_info;

static device gpus[MAX_GPUS], migs[MAX_GPUS][MAX_MIG];
static char version[32] = VERSION;
static int count, nonsense, graphics_gi = -1, brand = BRAND_NVIDIA, fabric, arch = 8;

static device *by_minor(int minor) {
	for (int i = 0; i < count; i++)
		if (gpus[i].minor == minor)
			return &gpus[i];
	return NULL;
}

static void obey(const char *line) {
	int minor, other, gi, ci, pid;
	device *gpu;
	while (!strcmp(line, "hang\n"))
		pause();
	if (!strcmp(line, "crash\n"))
		abort();
	if (!strcmp(line, "trace\n")) {
		int trace = open("/tmp/nvidia-sim-called", O_WRONLY | O_CREAT | O_APPEND, 0644);
		dprintf(trace, "%d\n", getpid());
		close(trace);
	}
	nonsense |= !strcmp(line, "nonsense\n");
	sscanf(line, "brand %d", &brand);
	sscanf(line, "version %31s", version);
	sscanf(line, "gfx %d", &graphics_gi);
	sscanf(line, "fabric %d", &fabric);
	sscanf(line, "arch %d", &arch);
	if (sscanf(line, "advice %d %d", &minor, &other) == 2 && (gpu = by_minor(minor)))
		gpu->advice = other;
	if (sscanf(line, "remap %d", &minor) == 1 && (gpu = by_minor(minor)))
		gpu->remap = 1;
	if (sscanf(line, "process %d %d %d %d", &minor, &gi, &pid, &other) == 4 && (gpu = by_minor(minor)) && gpu->process_count < MAX_PROCESSES)
		gpu->processes[gpu->process_count++] = (process){pid, (unsigned long long)other << 20, gi, gi < 0 ? -1 : 0};
	if (sscanf(line, "lost %d", &minor) == 1 && (gpu = by_minor(minor)))
		gpu->error = GPU_IS_LOST;
	if (sscanf(line, "busy %d", &minor) == 1 && (gpu = by_minor(minor)))
		gpu->error = IN_USE;
	if (sscanf(line, "nvlink %d %d", &minor, &other) == 2 && (gpu = by_minor(minor)) && (gpu->linked = by_minor(other)))
		gpu->linked->linked = gpu;
	if (sscanf(line, "dead %d", &minor) == 1 && (gpu = by_minor(minor)))
		for (count--; gpu < gpus + count; gpu++) {
			*gpu = gpu[1];
			gpu->index--;
		}
	if (sscanf(line, "mig %d %d %d", &minor, &gi, &ci) == 3 && (gpu = by_minor(minor)) && gpu->mig_count < MAX_MIG)
		gpu->mig[gpu->mig_count++] = (device){.minor = minor, .is_mig = 1, .gi = gi, .ci = ci};
}

// field returns the number after a key in one of the module's files, or -1.
static int field(const char *path, const char *key) {
	char line[128];
	int value = -1;
	FILE *file = fopen(path, "r");
	while (file && fgets(line, sizeof line, file))
		if (!strncmp(line, key, strlen(key)))
			value = atoi(line + strlen(key));
	if (file)
		fclose(file);
	return value;
}

static const char params[] = "/proc/driver/nvidia/params";

static void make_node(const char *path, int minor) {
	// Like NVIDIA's library, this must load on the image's glibc, which has no such function.
	syscall(SYS_mknodat, AT_FDCWD, path, S_IFCHR, makedev(195, minor));
	if (!chown(path, field(params, "DeviceFileUID:"), field(params, "DeviceFileGID:")))
		chmod(path, field(params, "DeviceFileMode:"));
}

// make_nodes does what the real NVML does as root, to nodes that exist too.
static void make_nodes(void) {
	char path[32];
	glob_t listed;
	if (field(params, "ModifyDeviceFiles:") != 1 || glob("/proc/driver/nvidia/gpus/*/information", 0, NULL, &listed))
		return;
	make_node("/dev/nvidiactl", 255);
	for (size_t i = 0; i < listed.gl_pathc; i++) {
		int minor = field(listed.gl_pathv[i], "Device Minor:");
		snprintf(path, sizeof path, "/dev/nvidia%d", minor);
		if (minor >= 0)
			make_node(path, minor);
	}
	globfree(&listed);
}

static void find_mig_devices(void) {
	char text[64];
	int minor, gi, ci;
	glob_t listed;
	if (glob("/proc/driver/nvidia/capabilities/gpu*/mig/gi*/ci*/access", 0, NULL, &listed))
		return;
	for (size_t i = 0; i < listed.gl_pathc; i++) {
		sscanf(listed.gl_pathv[i], "/proc/driver/nvidia/capabilities/gpu%d/mig/gi%d/ci%d", &minor, &gi, &ci);
		snprintf(text, sizeof text, "/dev/nvidia-caps/nvidia-cap%d", field(listed.gl_pathv[i], "DeviceFileMinor:"));
		if (granted(text)) {
			snprintf(text, sizeof text, "mig %d %d %d", minor, gi, ci);
			obey(text);
		}
	}
	globfree(&listed);
}

int nvmlInit_v2(void) {
	int minors[MAX_GPUS];
	char line[64];
	make_nodes();
	if (!granted("/dev/nvidiactl"))
		return DRIVER_NOT_LOADED;
	count = visible_gpus(minors);
	for (int i = 0; i < count; i++)
		gpus[i] = (device){.index = i, .minor = minors[i], .mig = migs[i]};
	FILE *settings = fopen("/tmp/nvidia-sim", "r");
	while (settings && fgets(line, sizeof line, settings))
		obey(line);
	if (settings)
		fclose(settings);
	else
		find_mig_devices();
	return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

const char *nvmlErrorString(int code) {
	return code == DRIVER_NOT_LOADED ? "Driver Not Loaded" : code == GPU_IS_LOST ? "GPU is lost" : code == NOT_FOUND ? "Not Found" : "Simulated error";
}

static int handle(device *found, device **out) {
	*out = found;
	return !found ? NOT_FOUND : found->error;
}

int nvmlDeviceGetUUID(device *d, char *uuid, unsigned size) {
	if (nonsense)
		snprintf(uuid, size, "../../all");
	else
		snprintf(uuid, size, "%s-51a00000-%04x-%04x-8000-%012x", d->is_mig ? "MIG" : "GPU", d->gi, d->ci, d->minor);
	return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, device **out) {
	int minor = -1, gi, ci;
	sscanf(uuid, "%*3s-51a00000-%x-%x-8000-%x", &gi, &ci, &minor);
	device *gpu = by_minor(minor), *found = strncmp(uuid, "MIG", 3) ? gpu : NULL;
	for (int i = 0; gpu && !found && i < gpu->mig_count; i++)
		if (gpu->mig[i].gi == gi && gpu->mig[i].ci == ci)
			found = &gpu->mig[i];
	return handle(found, out);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, device **out) {
	unsigned bus = 0;
	sscanf(id, "%*x:%x", &bus);
	return handle(by_minor(BUS_OF_MINOR_0 - bus), out);
}

int nvmlDeviceGetPciInfo_v3(device *d, pci_info *pci) {
	*pci = (pci_info){.bus = BUS_OF_MINOR_0 - d->minor, .device_id = 0x20b010de};
	snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
	return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", version); return SUCCESS; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12040; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *n) { *n = count; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, device **out) { return (int)i < count ? handle(&gpus[i], out) : INVALID_ARGUMENT; }
int nvmlDeviceGetIndex(device *d, unsigned *index) { *index = d->index; return SUCCESS; }
int nvmlDeviceGetMinorNumber(device *d, unsigned *minor) { *minor = d->minor; return SUCCESS; }
int nvmlDeviceGetName(device *d, char *name, unsigned size) { snprintf(name, size, "Simulated GPU"); return SUCCESS; }
int nvmlDeviceGetBrand(device *d, int *out) { *out = brand; return SUCCESS; }
int nvmlDeviceGetCudaComputeCapability(device *d, int *major, int *minor) { *major = arch; *minor = 0; return SUCCESS; }
int nvmlDeviceGetMemoryInfo(device *d, unsigned long long *bytes) { bytes[0] = bytes[1] = 1ULL << 34; bytes[2] = 0; return SUCCESS; }
int nvmlDeviceGetMigMode(device *d, unsigned *current, unsigned *pending) { *current = *pending = d->mig_count > 0; return SUCCESS; }
int nvmlDeviceGetMaxMigDeviceCount(device *d, unsigned *n) { *n = MAX_MIG; return SUCCESS; }
int nvmlDeviceGetMigDeviceHandleByIndex(device *d, unsigned i, device **out) { return handle((int)i < d->mig_count ? &d->mig[i] : NULL, out); }
int nvmlDeviceGetGpuInstanceId(device *d, unsigned *id) { *id = d->gi; return SUCCESS; }
int nvmlDeviceGetComputeInstanceId(device *d, unsigned *id) { *id = d->ci; return SUCCESS; }

#if BRANCH >= 615
// Nothing is bounded: each call is a line in /tmp/nvidia-sim-limits.
typedef struct { const char *cgroup; unsigned long long soft, hard; } memory_limits;
int nvmlDeviceSetMemoryLimits_v1(device *d, memory_limits *limits) {
	char procs[4096];
	snprintf(procs, sizeof procs, "%s/cgroup.procs", limits->cgroup);
	if (access(procs, R_OK))
		return OPERATING_SYSTEM;
	if (limits->soft > limits->hard || (limits->hard != ~0ULL && limits->hard > 1ULL << 34))
		return INVALID_ARGUMENT;
	int record = open("/tmp/nvidia-sim-limits", O_WRONLY | O_CREAT | O_APPEND, 0644);
	dprintf(record, "%d %llu %llu %s\n", d->minor, limits->soft, limits->hard, limits->cgroup);
	close(record);
	return SUCCESS;
}
#endif

// A GPU instance's handle is its number plus one. A profile's ID is not its kind.
enum { KIND_1_SLICE_GFX = 10, ID_1_SLICE = 14, ID_1_SLICE_GFX = 47, SLICE_MEBIBYTES = 2048 };
typedef struct { unsigned id, peer_to_peer, slices, counts[7]; unsigned long long mebibytes; } profile_info;
typedef struct { device *device; unsigned id, profile_id; } instance_info;
int nvmlDeviceGetGpuInstanceById(device *d, unsigned id, long *instance) { *instance = id + 1; return SUCCESS; }
int nvmlGpuInstanceGetInfo(long instance, instance_info *info) { info->profile_id = instance - 1 == graphics_gi ? ID_1_SLICE_GFX : ID_1_SLICE; return SUCCESS; }

int nvmlDeviceGetGpuInstanceProfileInfo(device *d, unsigned kind, profile_info *info) {
	*info = (profile_info){.id = kind ? ID_1_SLICE_GFX : ID_1_SLICE, .slices = 1, .mebibytes = SLICE_MEBIBYTES};
	return kind == 0 || kind == KIND_1_SLICE_GFX ? SUCCESS : NOT_SUPPORTED;
}

// Every MIG device is one slice, with one compute instance of profile 0.
typedef struct { unsigned engines[6], gpu_slices, compute_slices; unsigned long long mebibytes; } attributes;
int nvmlDeviceGetAttributes_v2(device *d, attributes *out) { *out = (attributes){{14}, 1, 1, SLICE_MEBIBYTES}; return SUCCESS; }
int nvmlDeviceIsMigDeviceHandle(device *d, unsigned *is_mig) { *is_mig = d->is_mig; return SUCCESS; }
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device *d, device **out) { return handle(by_minor(d->minor), out); }
int nvmlGpuInstanceGetComputeInstanceById(long instance, unsigned id, long *compute) { *compute = id + 1; return SUCCESS; }
int nvmlComputeInstanceGetInfo_v2(long compute, void *info) { return SUCCESS; }
int nvmlGpuInstanceGetComputeInstanceProfileInfo(long instance, unsigned kind, unsigned engine, void *info) { return kind ? NOT_SUPPORTED : SUCCESS; }

// Health.
enum { FIELD_RECOVERY_ACTION = 230 };
typedef struct { unsigned id, scope; long long time, latency; unsigned type, result; unsigned long long value; } field_value;
typedef struct { unsigned char cluster[16]; unsigned status, clique; unsigned char state; } fabric_info;
int nvmlDeviceGetGpuFabricInfo(device *d, fabric_info *info) { *info = (fabric_info){.state = fabric}; return fabric ? SUCCESS : NOT_SUPPORTED; }
int nvmlDeviceGetRemappedRows(device *d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
	*corrected = *failed = 0;
	*uncorrected = *pending = d->remap;
	return SUCCESS;
}
int nvmlDeviceGetFieldValues(device *d, int n, field_value *fields) {
	for (field_value *f = fields; f < fields + n; f++) {
		f->result = BRANCH >= 565 && f->id == FIELD_RECOVERY_ACTION ? SUCCESS : NOT_SUPPORTED;
		f->value = d->advice;
	}
	return SUCCESS;
}

// Use. A GPU's figures follow from its minor number and its processes.
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } memory_v2;
int nvmlDeviceGetUtilizationRates(device *d, unsigned *rates) { rates[0] = rates[1] = 25 * d->process_count; return d->mig_count ? NOT_SUPPORTED : SUCCESS; }
int nvmlDeviceGetTemperature(device *d, int sensor, unsigned *celsius) { *celsius = 40 + d->minor; return SUCCESS; }
int nvmlDeviceGetPowerUsage(device *d, unsigned *milliwatts) { *milliwatts = 70500 + 1000 * d->minor; return SUCCESS; }
int nvmlDeviceGetMemoryInfo_v2(device *d, memory_v2 *memory) {
	*memory = (memory_v2){.version = memory->version, .total = 1ULL << 34};
	for (int i = 0; i < d->process_count; i++)
		memory->used += d->processes[i].bytes;
	memory->free = memory->total - memory->used;
	return SUCCESS;
}
// As the driver does, it lists only those in the caller's PID namespace, and one that computes and draws twice.
int nvmlDeviceGetComputeRunningProcesses_v3(device *d, unsigned *n, process *out) {
	if (*n < (unsigned)d->process_count)
		return INSUFFICIENT_SIZE;
	*n = 0;
	for (int i = 0; i < d->process_count; i++)
		if (!kill(d->processes[i].pid, 0))
			out[(*n)++] = d->processes[i];
	return SUCCESS;
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(device *d, unsigned *n, process *out) { return nvmlDeviceGetComputeRunningProcesses_v3(d, n, out); }

// What feature discovery and the DRA driver ask.
int nvmlDeviceGetArchitecture(device *d, unsigned *architecture) { *architecture = arch == 9 ? 9 : 7; return SUCCESS; }
int nvmlDeviceGetGpuInstancePossiblePlacements_v2(device *d, unsigned profile, void *placements, unsigned *n) { *n = 0; return NOT_SUPPORTED; }

// The device plugin's choice among GPUs: they share a host bridge, and have one NVLink at most.
int nvmlDeviceGetTopologyCommonAncestor(device *a, device *b, int *level) { *level = 30; return SUCCESS; }
int nvmlDeviceGetNvLinkState(device *d, unsigned link, int *active) { *active = 1; return d->linked && !link ? SUCCESS : NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device *d, unsigned link, pci_info *pci) { return nvmlDeviceGetPciInfo_v3(d->linked, pci); }

// Its health checks. No event ever comes.
int nvmlEventSetCreate(void **set) { *set = gpus; return SUCCESS; }
int nvmlEventSetFree(void *set) { return SUCCESS; }
int nvmlDeviceGetSupportedEventTypes(device *d, unsigned long long *types) { *types = ~0ULL; return SUCCESS; }
int nvmlDeviceRegisterEvents(device *d, unsigned long long types, void *set) { return SUCCESS; }
int nvmlEventSetWait_v2(void *set, void *event, unsigned milliseconds) { sleep(milliseconds / 1000 + 1); return TIMEOUT; }
