package doctor

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/discover"
)

// checkDriver covers the module, the files and their versions.
func (e *exam) checkDriver() {
	outcome := e.outcome
	if outcome.Module == nil {
		e.explainNoModule()
		return
	}
	e.pass("module", "version "+outcome.Module.Version+" is loaded")
	e.checkFiles()
}

func (e *exam) checkDevices() {
	module := e.outcome.Module
	if module == nil {
		return
	}
	e.checkNVML()
	for _, fault := range e.outcome.Faults() {
		e.explain("gpus", Fail, fault)
	}
	if !e.explain("gpus", Fail, e.outcome.Problems[plan.PartRead]) && len(module.GPUs) == 0 {
		e.fail("gpus", "the module has no GPU",
			"look for NVRM messages in the kernel log, and check that no other driver (nouveau, vfio-pci) holds the card")
	}
	e.explain("fabric", Fail, e.outcome.FabricErr)
	e.explain("kernel-log", Warn, e.outcome.Problems[plan.PartKernelLog])
	e.checkModules()
	e.checkNodes()
}

func (e *exam) checkNVML() {
	switch nvml, err := e.outcome.NVML, e.outcome.Problems[plan.PartNVML]; {
	case nvml.Withheld != nil:
		e.pass("nvml", problem.Of(nvml.Withheld).Cause+", so whole GPUs are served, and their health is unknown")
	case nvml.FoundNone:
		e.explain("gpus", Fail, err)
	case nvml.Answered:
		e.pass("nvml", fmt.Sprintf("it answers, and the module has %d GPUs", len(e.outcome.Module.GPUs)))
	default:
		e.explain("nvml", Warn, err)
	}
}

func (e *exam) checkNodes() {
	var absent, tight []string
	nodes := e.outcome.Module.Nodes()
	for _, node := range nodes {
		if missing := publish.MissingPath(e.root, node); missing != "" {
			absent = append(absent, missing)
		}
		info, err := e.root.Stat(node.Path)
		// Capability and DRM nodes are meant to be tight.
		if err == nil && info.Mode&0o006 != 0o006 && path.Dir(node.Path) == "/dev" {
			tight = append(tight, fmt.Sprintf("%s (%#o)", node.Path, info.Mode&0o777))
		}
	}
	if len(absent) > 0 {
		e.warn("nodes", "missing or stale: "+strings.Join(absent, ", "), e.system.start+"; it creates them if the host's /dev is writable")
	} else {
		e.pass("nodes", fmt.Sprintf("all %d device nodes have the kernel's numbers", len(nodes)))
	}
	if len(tight) > 0 {
		e.warn("node-modes", "pods with hostUsers: false get the host's nodes and cannot open "+strings.Join(tight, ", "), e.system.loosenNodes)
	}
}

func (e *exam) checkShares() {
	if e.outcome.Install == nil {
		return
	}
	for _, share := range e.node.Driver.Shares(e.outcome.Install.Root) {
		if share.Class == discover.ClassMPS {
			e.checkMPS(share.Source)
		}
		info, err := e.root.Stat(share.Source)
		if err != nil || !info.Is(unix.S_IFDIR) || info.Mode&0o001 != 0 {
			continue
		}
		detail := fmt.Sprintf("containers that do not run as root cannot enter %q (%#o)", share.Source, info.Mode&0o777)
		if share.Source == e.system.privateShare {
			e.pass("shares", detail+", as usual on this OS; only root may change the persistence mode anyway")
		} else {
			e.warn("shares", detail, e.system.openShare)
		}
	}
}

func (e *exam) checkMPS(dir string) {
	if slices.Contains(e.cfg.Policy.AllowedClasses, discover.ClassMPS) {
		e.pass("shares", fmt.Sprintf("containers that were allotted a GPU get the MPS daemon in %q", dir))
		return
	}
	e.warn("shares", fmt.Sprintf("the host has an MPS directory, %q, which no container gets", dir),
		"if they should share that daemon, which does not isolate its clients, set --allow-device-class=mps (chart: allowDeviceClasses)")
}
