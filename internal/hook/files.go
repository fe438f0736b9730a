package hook

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
)

// installFiles places all that is no library one by one, so that the files of
// the image and of other vendors stay visible.
func (c *container) installFiles(published fs.FS, set *librarySet) error {
	bin := "/usr/bin"
	if _, err := c.root.Stat(bin); onVolume(err) {
		bin = layout.GKEDir + "/bin"
	}
	places := map[string]string{layout.Bin: bin, layout.Share: "/usr/share"}
	if c.isDesktop() {
		places[path.Join(layout.Lib, layout.WineDir)] = path.Join(c.defaultDir(c.machine), layout.WineDir)
		places[path.Join(layout.Lib, layout.XorgDir)] = c.xorgModuleDir()
		c.replaceBakedXorgModules(published)
	}
	for from, to := range places {
		err := fs.WalkDir(published, from, func(name string, entry fs.DirEntry, err error) error {
			if name == from && errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil || entry.IsDir() {
				return err
			}
			return c.installFile(published, name, to+strings.TrimPrefix(name, from), set)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *container) installFile(published fs.FS, name, place string, set *librarySet) error {
	data := strings.TrimPrefix(name, layout.Share+"/")
	registry, isManifest := registries[path.Dir(data)]
	if !isManifest && data != layout.XorgConfig {
		c.link(path.Join(layout.ContainerDir, name), place, false)
		return nil
	}
	content, err := fs.ReadFile(published, name)
	if err != nil {
		return err
	}
	if isManifest {
		c.register(&manifest{registry: registry, name: data, content: content, set: set})
	} else if c.isDesktop() && c.isVacant(place) {
		c.writeAsImage(place, content)
	}
	return nil
}

// replaceBakedXorgModules fills the directory that Ubuntu's and Arch's packages put first in the server's path.
func (c *container) replaceBakedXorgModules(published fs.FS) {
	dir := path.Join(c.defaultDir(c.machine), "nvidia/xorg")
	if !c.root.Has(dir, unix.S_IFDIR) {
		return
	}
	modules, _ := fs.Glob(published, path.Join(layout.Lib, layout.XorgDir, "*/*"))
	for _, module := range modules {
		c.link(path.Join(layout.ContainerDir, module), path.Join(dir, path.Base(module)), false)
	}
}

// isDesktop is true of an image with an X server, and of one that may install it after its start.
func (c *container) isDesktop() bool {
	return c.root.Has(c.xorgModuleDir(), unix.S_IFDIR) ||
		slices.ContainsFunc(strings.Split(strings.ToLower(c.variable("NVIDIA_DRIVER_CAPABILITIES")), ","), func(capability string) bool {
			return slices.Contains([]string{"all", "display", "graphics"}, strings.TrimSpace(capability))
		})
}

// xorgModuleDir guesses for an image in which the server is yet to be installed.
func (c *container) xorgModuleDir() string {
	usual, redHats := "/usr/lib/"+layout.XorgDir, "/usr/lib64/"+layout.XorgDir
	if !c.root.Has(usual, unix.S_IFDIR) && c.defaultDir(c.machine) == "/usr/lib64" {
		return redHats
	}
	return usual
}
