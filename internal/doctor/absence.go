package doctor

import (
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	maxPluginDirEntries = 4096
	sysextUnit          = "/usr/lib/systemd/system/nri-nvidia-driver.service"
)

// pluginDirs are containerd's own, and the Talos extension's.
var pluginDirs = []string{"/opt/nri/plugins", "/usr/local/libexec/nri/plugins"}

// explainAbsence fails only for a plugin that containerd should have started, and will not start again.
func (e *exam) explainAbsence() {
	notRunning := "is not running with state directory " + e.cfg.StateDir
	for _, dir := range pluginDirs {
		installed := rootfs.Glob(dir+"/[0-9][0-9]-nri-nvidia-driver", func(dir string) []fs.DirEntry {
			entries, _ := e.root.ReadDir(dir, maxPluginDirEntries)
			return entries
		})
		if len(installed) == 0 {
			continue
		}
		fix := "look for nri-nvidia-driver in " + e.system.runtimeLog + ", fix what that names, and restart containerd or the node"
		if hook := path.Join(dir, "nri-nvidia-driver.d", layout.HookName); !e.root.Has(hook, unix.S_IFREG) {
			fix = "install " + hook + ", which is missing, and restart containerd"
		}
		e.fail("plugin", installed[0]+" is installed but "+notRunning, fix)
		return
	}
	fix := "install the chart, or start nri-nvidia-driver run"
	if e.root.Has(sysextUnit, unix.S_IFREG) {
		fix = `read "journalctl -u nri-nvidia-driver", and fix what that names`
	}
	e.warn("plugin", "nri-nvidia-driver "+notRunning, fix)
}
