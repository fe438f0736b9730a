package main

// The image is the machine's own root, with the driver hidden. Copying that
// could take longer than all the rest, so containerd imports two empty layers,
// and the root is then mounted over the lower one.

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

// inImage is where a container has this program and the probes.
const inImage = "/.gpu-check"

// hookWrites are directories that must be part of the image, as the hook writes to no volume.
var hookWrites = []string{"/etc", "/usr", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local", "/usr/share"}

// softwareVariables go into the image, since the machine's programs may depend on them.
var softwareVariables = []string{"LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CC", "CUDA_HOME", "CUDA_PATH", "TRITON_PTXAS_PATH"}

// importRoot makes the image, and returns the machine's mounts that containers get as volumes.
func (c *checker) importRoot() (volumes map[string]string) {
	layers := []string{c.scratch + "/lower", c.scratch + "/upper"}
	for _, dir := range layers {
		c.Write(path.Join(dir, path.Base(dir)), "")
	}
	env := []string{stageVariable + "=idle", "HOME=/tmp", "PATH=" + c.path + ":/usr/bin"}
	for _, name := range softwareVariables {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	c.ImportAs(node.BaseImage, v1.ImageConfig{Cmd: []string{inImage + "/run"}, Env: env}, layers...)
	snapshot := func(name string) string {
		return path.Dir(c.Glob(c.scratch + "/lib/containerd/*.overlayfs/snapshots/*/fs/" + name)[0])
	}
	lower, upper := snapshot("lower"), snapshot("upper")
	c.Must(os.NewSyscallError("bind the machine's root", unix.Mount("/", lower, "", unix.MS_BIND, "")))
	// This bounds the memory that the copies below can take.
	c.Mount(upper, 0, "size=4g")

	hidden := c.driverFiles()
	volumes = map[string]string{}
	for _, point := range c.softwareMounts() {
		holdsDriver := slices.ContainsFunc(hidden, func(file string) bool { return within(file, point) })
		if slices.Contains(hookWrites, point) {
			c.copyMount(point, upper)
		} else if !holdsDriver {
			volumes[point] = point
		}
	}
	for _, file := range hidden {
		_ = os.Remove(upper + file)
		// To overlayfs, this device means that the file is gone.
		c.Mknod(upper+file, 0, 0, 0)
	}
	c.Must(os.CopyFS(upper+inImage+"/probes", os.DirFS(c.bundle+"/probes")))
	c.Copy(c.bundle+"/run", upper+inImage+"/run")
	return volumes
}

func (c *checker) driverFiles() (files []string) {
	if c.driver == nil {
		return nil
	}
	for _, file := range slices.Concat(c.driver.Programs, c.driver.Libraries, c.driver.Data) {
		if file.Source != "" {
			files = append(files, file.Source)
		}
	}
	return files
}

// softwareMounts lists the other file systems that programs may come from, parents first.
func (c *checker) softwareMounts() (points []string) {
	mounts, err := mountinfo.GetMounts(nil)
	c.Must(err)
	for _, mount := range mounts {
		point := mount.Mountpoint
		onPath := slices.ContainsFunc(filepath.SplitList(c.path), func(dir string) bool { return within(dir, point) })
		software := within(point, "/usr") || within(point, "/opt") || point == "/etc" || onPath
		if software && point != "/" && !within(point, "/run") && node.Exists(point) && !slices.Contains(runtimeSettings, point) {
			points = append(points, point)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(points)))
}

// copyMount copies one file system, without those that are mounted in it.
func (c *checker) copyMount(point, layer string) {
	alone := c.scratch + "/alone"
	c.Mkdir(alone)
	c.Must(unix.Mount(point, alone, "", unix.MS_BIND, ""))
	c.Must(os.RemoveAll(layer + point))
	if err := os.CopyFS(layer+point, os.DirFS(alone)); err != nil {
		c.Must(fmt.Errorf("%s is a file system of its own, and cannot be copied into 4 GiB of memory: %w", point, err))
	}
	c.Must(unix.Unmount(alone, 0))
}

func within(file, dir string) bool { return file == dir || strings.HasPrefix(file, dir+"/") }
