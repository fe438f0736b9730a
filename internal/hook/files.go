package hook

import (
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/icd"
	"nri-nvidia-driver/internal/hook/ldso"
)

// installFiles adds programs, data, manifests, and Xorg's and Wine's files. It places them
// one by one, so that the files of the image and of other vendors stay visible.
func installFiles(l *ldso.Loader, published fs.FS, set *ldso.Libraries) error {
	bin := "/usr/bin"
	if _, err := l.Image.Stat(bin); container.IsOnVolume(err) {
		bin = layout.GKEDir + "/bin"
	}
	places := map[string]string{layout.Bin: bin, layout.Share: "/usr/share"}
	if isDesktop(l) {
		places[path.Join(layout.Lib, layout.WineDir)] = path.Join(l.DefaultDir(l.Machine), layout.WineDir)
		places[path.Join(layout.Lib, layout.XorgDir)] = xorgModuleDir(l)
		replacePackagedXorgModules(l, published, set)
	}
	manifests := &icd.Installer{Loader: l, Libraries: set}
	for from, to := range places {
		err := fs.WalkDir(published, from, func(name string, entry fs.DirEntry, err error) error {
			if name == from && errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil || entry.IsDir() {
				return err
			}
			return installFile(manifests, published, name, to+strings.TrimPrefix(name, from))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func installFile(manifests *icd.Installer, published fs.FS, name, place string) error {
	l := manifests.Loader
	data := strings.TrimPrefix(name, layout.Share+"/")
	isManifest := icd.IsManifest(data)
	if !isManifest && data != layout.XorgConfig {
		link(l, manifests.Libraries, name, place)
		return nil
	}
	content, err := fs.ReadFile(published, name)
	if err != nil {
		return err
	}
	if isManifest {
		manifests.Install(data, content)
	} else if isDesktop(l) && l.CanOverwrite(place) {
		l.WriteEditable(place, content)
	}
	return nil
}

// link leads a place to a published file. The image's file stays if it has the host's version in its name, or is a
// script in a program's place. Any other is from some driver, and most likely not from the host's.
func link(l *ldso.Loader, set *ldso.Libraries, name, place string) {
	l.LinkUnless(path.Join(layout.ContainerDir, name), place, func() bool {
		file, size, err := l.Image.OpenRegular(place)
		if err != nil {
			// The runtime follows the image's link when the pod mounts a file at this place.
			info, err := l.WithVolumes.Stat(place)
			return err == nil && info.IsMountRoot()
		}
		defer file.Close()
		resolved, _ := l.Image.RealPath(place)
		if size > 0 && set.Version() != "" && strings.Contains(path.Base(resolved), set.Version()) {
			return true
		}
		start := make([]byte, 2)
		_, _ = io.ReadFull(file, start)
		return path.Dir(name) == layout.Bin && string(start) == "#!"
	})
}

// replacePackagedXorgModules fills the directory that Ubuntu's and Arch's packages put first in the server's path.
func replacePackagedXorgModules(l *ldso.Loader, published fs.FS, set *ldso.Libraries) {
	dir := path.Join(l.DefaultDir(l.Machine), "nvidia/xorg")
	if !l.HasDir(dir) {
		return
	}
	modules, _ := fs.Glob(published, path.Join(layout.Lib, layout.XorgDir, "*/*"))
	for _, module := range modules {
		link(l, set, module, path.Join(dir, path.Base(module)))
	}
}

// isDesktop is true of an image with an X server, and of one that may install it after its start.
func isDesktop(l *ldso.Loader) bool {
	return l.HasDir(xorgModuleDir(l)) ||
		slices.ContainsFunc(strings.Split(strings.ToLower(l.Getenv("NVIDIA_DRIVER_CAPABILITIES")), ","), func(capability string) bool {
			return slices.Contains([]string{"all", "display", "graphics"}, strings.TrimSpace(capability))
		})
}

// xorgModuleDir guesses for an image in which the server is yet to be installed.
func xorgModuleDir(l *ldso.Loader) string {
	usual, redHats := "/usr/lib/"+layout.XorgDir, "/usr/lib64/"+layout.XorgDir
	if !l.HasDir(usual) && l.DefaultDir(l.Machine) == "/usr/lib64" {
		return redHats
	}
	return usual
}
