package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/isolate"
)

const (
	scratchInside = "/run/gpu-check"
	bundleInside  = scratchInside + "/bundle"
)

var (
	// keptInRun is what discovery may need of the machine's /run.
	keptInRun = []string{layout.OperatorRoot, "/run/opengl-driver", "/run/current-system", "/run/nvidia-persistenced", "/run/nvidia-fabricmanager"}
	// runtimeSettings belong to the machine's own containerd, and ours must not act on them.
	runtimeSettings = []string{"/etc/containerd", "/etc/cdi", "/etc/cni", "/etc/nri", "/opt/containerd", "/opt/nri"}
)

// prepareNamespaces leaves the machine's files in view, but read-only. All that
// can be written is in memory, and goes with the namespaces.
func prepareNamespaces() error {
	for _, prepare := range []func() error{isolate.Begin, mountCgroups, replaceRun, replaceDev, replaceProc, supplyHosts, hideRuntimeSettings} {
		if err := prepare(); err != nil {
			return err
		}
	}
	return os.Setenv("TMPDIR", scratchInside)
}

// mountCgroups also makes all else read-only, which it must precede.
func mountCgroups() error {
	if err := isolate.MountCgroups("/"); err != nil {
		return err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("cannot make the machine's files read-only, which needs Linux 5.12: %w", err)
	}
	return unix.MountSetattr(unix.AT_FDCWD, "/sys/fs/cgroup", unix.AT_RECURSIVE, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY})
}

func replaceRun() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	sources := map[string]string{bundleInside: filepath.Dir(program)}
	for _, dir := range keptInRun {
		entries, _ := os.ReadDir(dir)
		// A plugin that serves this machine has published its own tree there.
		if _, err := os.Stat(filepath.Join(dir, "usr", layout.Marker)); len(entries) > 0 && err != nil {
			sources[dir] = dir
		}
	}
	if err := replace("/run", "tmpfs", "mode=755", sources); err != nil {
		return err
	}
	// Our containerd and the plugin use both names, and must not meet the machine's sockets under either.
	if info, err := os.Lstat("/var/run"); err == nil && info.IsDir() {
		return isolate.Mount("/run", "/var/run", "", unix.MS_BIND|unix.MS_REC, "")
	}
	return nil
}

// replaceProc keeps the machine's view of the module, which in a container may be narrowed to its own GPUs.
func replaceProc() error {
	return replace("/proc", "proc", "", map[string]string{"/proc/driver": "/proc/driver", "/proc/devices": "/proc/devices"})
}

// replace covers a directory with a new file system, and binds in it what was at the sources before.
func replace(dir, fstype, options string, sources map[string]string) error {
	opened := map[string]int{}
	for target, source := range sources {
		fd, err := unix.Open(source, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: source, Err: err}
		}
		defer unix.Close(fd)
		opened[target] = fd
	}
	err := isolate.Mount(fstype, dir, fstype, 0, options)
	for target, fd := range opened {
		if err == nil {
			err = isolate.Mount(rootfs.ProcPath(fd), target, "", unix.MS_BIND|unix.MS_REC, "")
		}
	}
	return err
}

// replaceDev copies the machine's character devices, since both NVML and the plugin make nodes.
func replaceDev() error {
	fresh := []string{"/dev/pts", "/dev/shm", "/dev/mqueue", "/dev/hugepages"}
	devices := map[string]unix.Stat_t{}
	_ = filepath.WalkDir("/dev", func(file string, entry fs.DirEntry, _ error) error {
		if slices.Contains(fresh, file) && entry.IsDir() {
			return fs.SkipDir
		}
		var info unix.Stat_t
		if unix.Lstat(file, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFCHR {
			devices[file] = info
		}
		return nil
	})
	err := isolate.Mount("tmpfs", "/dev", "tmpfs", 0, "mode=755")
	for file, info := range devices {
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.NewSyscallError("mknod", unix.Mknod(file, info.Mode, int(info.Rdev))))
		}
		if err == nil {
			err = unix.Chmod(file, info.Mode&0o777)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot make a /dev of our own: %w", err)
	}
	return errors.Join(os.Symlink("/proc/self/fd", "/dev/fd"), isolate.Mount("tmpfs", "/dev/shm", "tmpfs", 0, ""))
}

// supplyHosts is for a minimal machine, as containerd starts no pod without that file.
func supplyHosts() error {
	const extra = scratchInside + "/etc"
	if _, err := os.Stat("/etc/hosts"); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(os.Mkdir(extra, 0o755), os.WriteFile(extra+"/hosts", nil, 0o644),
		isolate.Mount("overlay", "/etc", "overlay", unix.MS_RDONLY, "lowerdir="+extra+":/etc"))
}

func hideRuntimeSettings() (err error) {
	for _, dir := range runtimeSettings {
		if _, statErr := os.Stat(dir); statErr == nil {
			err = errors.Join(err, isolate.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
		}
	}
	return err
}
