package hook

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/tree"
)

// gkeLibDir is where GKE mounts the driver, and so where many programs look.
const gkeLibDir = "/usr/local/nvidia/lib64"

func installCommand(flags *flag.FlagSet) func(*container) error {
	hostTree := flags.String("tree", "", "")
	// Without it, the image's forward-compatibility libraries are not considered.
	compatFor := flags.String("cuda-compat-for", "", "")
	return func(c *container) error {
		if *hostTree == "" {
			return errors.New("install needs --tree")
		}
		// The tree is listed on the host: in the container a volume could cover part of it.
		return c.install(os.DirFS(*hostTree), *compatFor)
	}
}

// install makes the tree that is mounted at tree.ContainerDir usable.
func (c *container) install(published fs.FS, compatFor string) error {
	names, err := fs.ReadDir(published, tree.Lib)
	if err != nil {
		return fmt.Errorf("the published driver is gone: %w; create the container again", err)
	}
	var dirs []string
	var libraries []library
	if c.compatHelps(defaultCompatDir, compatFor, "") {
		dirs, libraries = []string{defaultCompatDir}, c.compatLibraries(defaultCompatDir)
	}
	libDir := path.Join(tree.ContainerDir, tree.Lib)
	for _, entry := range names {
		if !entry.IsDir() {
			libraries = append(libraries, library{entry.Name(), path.Join(libDir, entry.Name())})
		}
	}
	inImage, err := c.updateLoader(driverConf, append(dirs, libDir), libraries)
	if err != nil {
		return err
	}
	if err := c.linkLibraries(libraries, inImage); err != nil {
		return err
	}
	if err := c.limitGraphics(); err != nil {
		return err
	}
	if err := c.freezeNodes(); err != nil {
		return err
	}
	return c.linkFiles(published)
}

// linkLibraries serves programs that bypass the cache. It links the names that
// they search for, and overrides those of a driver that is baked into the image.
func (c *container) linkLibraries(libraries []library, inImage map[string]bool) error {
	winners := map[string]string{}
	for _, lib := range slices.Backward(libraries) {
		winners[lib.name] = lib.path
	}
	defaultDir := c.defaultLibDir()
	for _, dir := range []string{defaultDir, gkeLibDir} {
		// libcuda loads the PTX compiler by name.
		names := []string{"libcuda.so", "libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1"}
		for _, entry := range c.list(dir) {
			if winners[entry.Name()] != "" && !slices.Contains(names, entry.Name()) {
				names = append(names, entry.Name())
			}
		}
		for _, name := range names {
			if target, link := winners[name], path.Join(dir, name); target != "" {
				if err := extra(link, c.root.Symlink(target, link)); err != nil {
					return err
				}
			}
		}
	}
	// Mesa loads its back ends from a fixed directory.
	if allocator := winners["libnvidia-allocator.so.1"]; allocator != "" && inImage["libgbm.so.1"] {
		link := path.Join(defaultDir, "gbm/nvidia-drm_gbm.so")
		if err := extra(link, c.root.Symlink(allocator, link)); err != nil {
			return err
		}
	}
	return c.overLimit
}

func (c *container) defaultLibDir() string {
	for _, dir := range c.machine.SystemLibDirs() {
		if c.root.Has(dir, unix.S_IFDIR) {
			return dir
		}
	}
	return "/usr/lib"
}

// linkFiles links programs and manifests one by one, so that those of the
// image and of other vendors stay visible.
func (c *container) linkFiles(published fs.FS) error {
	return fs.WalkDir(published, ".", func(name string, entry fs.DirEntry, err error) error {
		if name == tree.Lib {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || name == tree.Marker {
			return err
		}
		link := path.Join("/usr", name)
		if data, ok := strings.CutPrefix(name, tree.Share+"/"); ok && (strings.HasPrefix(data, "vulkan/") || strings.HasPrefix(data, "OpenCL/")) {
			link = path.Join("/etc", data)
		}
		err = c.root.Symlink(path.Join(tree.ContainerDir, name), link)
		if link == "/usr/bin/nvidia-smi" {
			return optional(link, err)
		}
		return extra(link, err)
	})
}
