package doctor

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/nvmlprobe"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// checkDriver covers the module, the files and their versions.
func (e *exam) checkDriver() {
	var err error
	if e.module, err = e.host.Module(); err != nil {
		cause, fix := explain(err)
		if err == discover.ErrNoModule && e.system.loadModules != "" { //nolint:errorlint // one that is loading has its own fix
			fix = e.system.loadModules
		}
		e.fail("module", cause, fix)
		return
	}
	e.pass("module", "version "+e.module.Version+" is loaded")
	if e.state != nil {
		e.generation = e.state.Adopt(e.module)
	}
	install, err := e.host.Install(e.module.Version)
	if err == nil && e.generation != nil {
		_, err = e.state.Supersedes(install, e.generation)
	}
	switch {
	case err == nil:
		e.pass("files", fmt.Sprintf("%d libraries (NVML in %s) and nvidia-smi (in %s) match the module",
			len(install.Libraries), path.Dir(install.NVML().Source), path.Dir(install.Programs[0].Source)))
	case e.generation != nil:
		cause, fix := explain(err)
		e.warn("files", cause+"; containers still get the published copy", fix)
		install = &e.generation.Install
	default:
		cause, fix := explain(err)
		e.fail("files", cause, fix)
		return
	}
	e.driver = &discover.Driver{Module: *e.module, Install: *install}
	for _, warning := range install.Warnings {
		e.warn("files", warning, "install the whole driver, owned by root, if a workload needs that file")
	}
	_, decode := install.Library("libnvcuvid.so.1")
	if _, encode := install.Library("libnvidia-encode.so.1"); !decode || !encode {
		e.warn("video", "the host lacks the video libraries, so NVDEC and NVENC (ffmpeg, Jellyfin) will fail",
			"install libnvcuvid and libnvidia-encode on the host (on Debian, libnvcuvid1 and libnvidia-encode1)")
	}
}

func (e *exam) checkDevices(ctx context.Context) {
	if e.module == nil {
		return
	}
	if e.driver != nil {
		e.checkNVML(ctx)
	}
	if len(e.module.GPUs) == 0 {
		e.fail("gpus", "the module has no GPU", "look for NVRM messages in the kernel log, and check that no other driver (nouveau, vfio-pci) holds the card")
	}
	if e.module.UVM {
		e.pass("uvm", "nvidia_uvm is loaded")
	} else if fix := e.system.loadModules; fix != "" {
		e.fail("uvm", "nvidia_uvm is not loaded, so CUDA will fail", fix)
	} else {
		e.fail("uvm", "nvidia_uvm is not loaded, so CUDA will fail", "run modprobe nvidia_uvm on the host, and list it in /etc/modules-load.d/nvidia.conf")
	}
	e.checkNodes()
}

func (e *exam) checkNVML(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, e.cfg.NVMLTimeout)
	defer cancel()
	library := e.driver.NVML().Source
	if e.generation != nil {
		library = e.generation.NVML()
	}
	module, err := e.host.AskNVML(ctx, e.module, discover.NVMLOptions{Library: library, ReadOnly: true})
	if errors.Is(err, nvmlprobe.ErrNoGPU) {
		e.fail("gpus", err.Error(), nvmlprobe.WhereToLook)
		return
	}
	if err != nil {
		e.warn("nvml", err.Error()+"; whole GPUs are served without it, but MIG names are unknown",
			nvmlprobe.WhereToLook)
		return
	}
	e.driver.Module = *module
	e.pass("nvml", fmt.Sprintf("it answers, and the module has %d GPUs", len(module.GPUs)))
	for _, gpu := range module.GPUs {
		if gpu.Fault != "" {
			e.fail("gpus", fmt.Sprintf("GPU %d at %s is unusable: %s", gpu.Index, gpu.BusID, gpu.Fault), "reset it or reboot the node, and "+nvmlprobe.WhereToLook)
		}
	}
}

func (e *exam) checkNodes() {
	var absent, tight []string
	nodes := e.module.Nodes()
	for _, node := range nodes {
		info, err := e.root.Stat(node.Path)
		if _, linkErr := e.root.Lstat(publish.CharLink(node)); err != nil || !publish.Matches(info, node) {
			absent = append(absent, node.Path)
		} else if linkErr != nil {
			absent = append(absent, publish.CharLink(node))
		}
		// Capability and DRM nodes are meant to be tight.
		if err == nil && info.Mode&0o006 != 0o006 && path.Dir(node.Path) == "/dev" {
			tight = append(tight, fmt.Sprintf("%s (%#o)", node.Path, info.Mode&0o777))
		}
	}
	if len(absent) > 0 {
		e.warn("nodes", "missing or stale: "+strings.Join(absent, ", "), "start nri-nvidia-driver with the host's /dev writable, or run its cdi generate; either creates them")
	} else {
		e.pass("nodes", fmt.Sprintf("all %d device nodes have the kernel's numbers", len(nodes)))
	}
	if len(tight) > 0 {
		e.warn("node-modes", "pods with hostUsers: false get the host's nodes and cannot open "+strings.Join(tight, ", "),
			"load the module with NVreg_DeviceFileMode=0666, and remove any udev rule that tightens the nodes")
	}
}

func (e *exam) checkShares() {
	if e.driver == nil {
		return
	}
	for _, share := range e.host.Shares(e.driver.Root) {
		if info, err := e.root.Stat(share.Source); err == nil && info.Is(unix.S_IFDIR) && info.Mode&0o001 == 0 {
			e.warn("shares", fmt.Sprintf("containers that do not run as root cannot enter %q (%#o)", share.Source, info.Mode&0o777), "run chmod o+x on it, if they need that daemon")
		}
	}
}
