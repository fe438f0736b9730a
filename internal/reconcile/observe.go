// Package reconcile reads the host into the plain values that package plan decides on.
// It changes nothing, and notices when anything that it read has changed.
package reconcile

import (
	"path"
	"time"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/watch"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/discover"
)

// daemonProcfsTimeout is short, as a daemon has others to serve and will see the read end.
const daemonProcfsTimeout = 300 * time.Millisecond

// Observer reads one host.
type Observer struct {
	Host     *discover.Host
	Root     *rootfs.Root
	Specs    specdir.Dir
	Settings plan.Settings

	// initsRoot is the host as the runtime sees it, or nil. A pod's mounts have flags of their own.
	initsRoot *rootfs.Root
	// published watches what we wrote, as Host watches what it read.
	published  *watch.Set
	hookNoexec bool
}

// Open prepares to read the host that a config names.
func Open(cfg *config.Config, role plan.Role) (*Observer, error) {
	options := cfg.Discover
	if role == plan.Daemon {
		options.ProcfsTimeout = daemonProcfsTimeout
	}
	host, err := discover.Open(options)
	if err != nil {
		return nil, err
	}
	root, err := rootfs.OpenHost(options.HostRoot)
	if err != nil {
		host.Close()
		return nil, err
	}
	initsRoot, _ := rootfs.Open(path.Join(options.HostRoot, "proc/1/root"))
	return &Observer{
		Host: host, Root: root, Specs: specdir.Dir{Host: root, Path: cfg.CDIDir},
		Settings: plan.Settings{
			Role: role, StateDir: cfg.StateDir, ReleaseAfter: cfg.ReleaseAfter, NVMLTimeout: options.NVMLTimeout,
		},
		initsRoot: initsRoot, published: watch.New(root),
	}, nil
}

// Close releases the host.
func (o *Observer) Close() {
	if o.initsRoot != nil {
		o.initsRoot.Close()
	}
	o.Root.Close()
	o.Host.Close()
}

// Changed reports whether observing again may give something else.
func (o *Observer) Changed() bool {
	return o.Host.Changed() || o.published.Changed() || o.hookIsNoexec() != o.hookNoexec
}

// Driver reads the module and finds its files.
func (o *Observer) Driver() (seen plan.Driver) {
	if seen.Module, seen.ModuleErr = o.Host.Module(); seen.Module != nil {
		seen.Install, seen.InstallErr = o.Host.Install(seen.Module.Version)
		seen.NVMLWithheld = o.Host.NVMLWithheld()
	} else {
		seen.NoHardware = !o.Host.HasHardware()
	}
	return seen
}

func (o *Observer) hookIsNoexec() bool {
	view := o.initsRoot
	if view == nil {
		view = o.Root
	}
	return publish.HookIsNoexec(view, o.Settings.StateDir)
}
