package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/plan"
)

func (e *exam) checkPublished() {
	s, stateErr := e.node.Dir.Inspect()
	running := stateErr == nil && s.DaemonRunning()
	if stateErr == nil {
		s.Close()
	}
	if err := e.node.Dir.CheckPropagation(); err == nil {
		e.pass("propagation", "mounts made from here reach the host")
	} else if running && e.outcome.Generation != nil {
		// As in a debugging pod, beside a plugin that the OS has started.
		e.pass("propagation", "the plugin runs elsewhere, and its mounts have reached the host")
	} else if e.system.way == talosExtension || e.system.way == talosChart && !running {
		// This is a debugging pod.
		e.pass("propagation", "the plugin is not to run from here")
	} else if e.outcome.Generation != nil {
		e.explain("propagation", Warn, problem.Extend(err, "which matters only if the plugin is to run from here"))
	} else {
		e.explain("propagation", Fail, err)
	}
	switch {
	case stateErr != nil && !errors.Is(stateErr, fs.ErrNotExist):
		e.explain("plugin", Fail, stateErr)
	case !running:
		e.explainAbsence()
	case e.outcome.Install != nil && e.outcome.Generation == nil:
		e.fail("plugin", "it is running but has published no driver", e.system.restart)
	default:
		e.pass("plugin", "it is running")
	}
	if e.outcome.Generation != nil {
		e.checkHook()
	}
}

func (e *exam) checkHook() {
	err := e.outcome.Problems[plan.PartHook]
	if errors.Is(err, plan.ErrNoHook) || err != nil && e.system.way != anyWay {
		e.fail("hook", problem.Of(err).Cause, e.system.start)
	} else if !e.explain("hook", Fail, err) {
		e.pass("hook", "the runtime can run it")
	}
}

func (e *exam) checkOperatorRoot() {
	const dev = layout.OperatorRoot + "/dev"
	switch g := e.outcome.Generation; {
	case g == nil:
	case g.FromOperatorRoot():
		e.pass("operator-root", layout.OperatorRoot+" is the driver's own root")
	case e.explain("operator-root", Warn, withFix(e.outcome.Problems[plan.PartOperatorRoot], e.system.clearOperatorRoot)):
	case e.outcome.Pending(plan.PartOperatorRoot):
		e.warn("operator-root", layout.OperatorRoot+", where the GPU Operator looks, does not show the published driver", e.system.start)
	case e.root.Has(dev, unix.S_IFDIR):
		e.warn("operator-root", dev+" exists, so the GPU Operator looks for device nodes there and not in /dev",
			cmp.Or(e.system.clearOperatorRoot, "remove it, and any pod that mounts a volume there"))
	default:
		e.pass("operator-root", layout.OperatorRoot+" shows the published driver")
	}
}

func (e *exam) checkSpecs() {
	files := e.outcome.Specs
	before := len(e.checks)
	for _, file := range files {
		detail := fmt.Sprintf("%q defines %s, so CDI requests get that spec and not ours; NRI injection is unaffected", file.Path, file.Kind)
		switch {
		case !file.Foreign:
		case strings.TrimPrefix(file.Path, "/var") == e.system.stockSpec:
			e.pass("cdi", detail+". This OS writes it at each boot")
		default:
			e.warn("cdi", detail, "leave it if the toolkit is in use; if it is stale, "+e.system.removeSpec)
		}
	}
	for _, kind := range specdir.NVIDIAKinds {
		exists := slices.ContainsFunc(files, func(file specdir.File) bool { return file.Kind == kind })
		if e.outcome.Generation != nil && !exists {
			e.warn("cdi", "there is no spec of kind "+kind+"; NRI injection is unaffected", specdir.Dir{Path: e.cfg.CDIDir}.Fix())
		}
	}
	if len(e.checks) == before {
		e.pass("cdi", "no other spec defines our kinds")
	}
}

const (
	maxPluginDirEntries = 4096
	sysextUnit          = "/usr/lib/systemd/system/nri-nvidia-driver.service"
)

// explainAbsence fails only for a plugin that containerd should have started, and will not start again.
func (e *exam) explainAbsence() {
	notRunning := "is not running with state directory " + e.cfg.StateDir
	installed := rootfs.Glob("/opt/nri/plugins/[0-9][0-9]-nri-nvidia-driver", func(dir string) []fs.DirEntry {
		entries, _ := e.root.ReadDir(dir, maxPluginDirEntries)
		return entries
	})
	if e.root.Has(extensionPlugin, unix.S_IFREG) {
		installed = []string{extensionPlugin}
	}
	if len(installed) > 0 {
		fix := e.system.relaunch()
		if hook := path.Join(path.Dir(installed[0]), "nri-nvidia-driver.d", layout.HookName); !e.root.Has(hook, unix.S_IFREG) {
			fix = hook + " is missing, so " + cmp.Or(e.system.installHook, "install it, and "+e.system.restartRuntime)
		}
		e.fail("plugin", installed[0]+" is installed but "+notRunning, fix)
		return
	}
	fix := "install the chart, or start nri-nvidia-driver run"
	if e.system.way != anyWay {
		fix = e.system.start
	}
	if e.root.Has(sysextUnit, unix.S_IFREG) {
		fix = `read "journalctl -u nri-nvidia-driver", and fix what that names`
	}
	e.warn("plugin", "nri-nvidia-driver "+notRunning, fix)
}
