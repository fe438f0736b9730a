package hook

import (
	"io"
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
func installFiles(l *ldso.Loader, set *ldso.Libraries, files []publishedFile) {
	places := map[string]string{layout.Bin: "/usr/bin", layout.Share: "/usr/share"}
	if _, err := l.Image.Stat("/usr/bin"); container.IsOnVolume(err) {
		places[layout.Bin] = layout.GKEDir + "/bin"
	}
	desktop := isDesktop(l)
	if desktop {
		places[wineDir], places[xorgDir] = path.Join(l.DefaultDir(l.Machine), layout.WineDir), xorgModuleDir(l)
		replacePackagedXorgModules(l, set, files)
	}
	manifests := &icd.Installer{Loader: l, Libraries: set}
	for _, file := range files {
		dir, wanted := places[file.dir]
		if !wanted {
			continue
		}
		switch place := path.Join(dir, file.name); {
		case file.isManifest():
			manifests.Install(file.name, file.content)
		case file.isXorgConfig():
			if desktop && l.CanOverwrite(place) {
				l.WriteEditable(place, file.content)
			}
		default:
			link(l, set, file, place)
		}
	}
}

// link leads a place to a published file. The image's file stays if it has the host's version in its name, or is a
// script in a program's place. Any other is from some driver, and most likely not from the host's.
func link(l *ldso.Loader, set *ldso.Libraries, published publishedFile, place string) {
	l.LinkUnless(published.target(), place, func() bool {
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
		return published.dir == layout.Bin && string(start) == "#!"
	})
}

// replacePackagedXorgModules fills the directory that Ubuntu's and Arch's packages put first in the server's path.
func replacePackagedXorgModules(l *ldso.Loader, set *ldso.Libraries, files []publishedFile) {
	dir := path.Join(l.DefaultDir(l.Machine), "nvidia/xorg")
	if !l.HasDir(dir) {
		return
	}
	for _, file := range files {
		if file.dir == xorgDir {
			link(l, set, file, path.Join(dir, path.Base(file.name)))
		}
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
