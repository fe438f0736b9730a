// What the simulated libraries share. VERSION is given at build time.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_GPUS 128

// No kernel driver is behind a simulated node, so opening one gives ENXIO where
// the device cgroup allows it, and EPERM where it does not.
static inline int granted(const char *path) {
	int fd = open(path, O_RDWR);
	if (fd >= 0)
		close(fd);
	return fd >= 0 || errno == ENXIO;
}

// visible_gpus fills minors in PCI order, which here is the reverse of theirs.
static inline int visible_gpus(int *minors) {
	int count = 0;
	for (int minor = MAX_GPUS - 1; minor >= 0; minor--) {
		char path[32];
		snprintf(path, sizeof path, "/dev/nvidia%d", minor);
		if (granted(path))
			minors[count++] = minor;
	}
	return count;
}
