package node

import (
	"fmt"
	"os"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

const (
	crioSocket = "/run/crio/crio.sock"
	crioDir    = Tools + "/cri-o"
	// cappedRuntime is a copy of this program, which stands before the runtime that its link leads to.
	cappedRuntime, cappedTarget = "/var/lib/capped/runc", "/var/lib/capped/target"
	crioPolicy                  = "/var/lib/crio-policy.json"
)

// OnCRIO reports whether the simulated node runs CRI-O in containerd's place.
func OnCRIO() bool { return os.Getenv("TEST_CRIO") != "" }

const crioConfig = `[crio]
storage_driver = "overlay"
[crio.runtime]
default_runtime = %[1]q
cgroup_manager = "cgroupfs"
pinns_path = "` + crioDir + `/pinns"
log_level = "error"
# CRI-O's own, and MKNOD, with which the tests try the device cgroup.
default_capabilities = ["CHOWN", "DAC_OVERRIDE", "FSETID", "FOWNER", "SETGID", "SETUID", "SETPCAP", "NET_BIND_SERVICE", "KILL", "MKNOD"]
disable_hostport_mapping = true
[crio.runtime.runtimes.runc]
runtime_path = %[2]q
monitor_path = "` + Tools + `/conda/bin/conmon"
monitor_cgroup = "pod"
[crio.runtime.runtimes.nvidia]
runtime_path = %[3]q
monitor_path = "` + Tools + `/conda/bin/conmon"
monitor_cgroup = "pod"
[crio.image]
pause_image = "` + BaseImage + `"
pause_command = ""
signature_policy = "` + crioPolicy + `"
[crio.network]
network_dir = "/var/lib/cni-config"
plugin_dirs = ["` + Tools + `/conda/lib/cni"]
[crio.nri]
enable_nri = %[4]t
nri_plugin_config_dir = %[5]q
nri_plugin_request_timeout = "%[6]s"
`

func (n *Node) spawnCRIO() *Process {
	if !Exists(cappedRuntime) {
		n.Change(func() { n.Mount("/etc/crio", 0, "") })
		n.Copy("/proc/self/exe", cappedRuntime)
		n.Link(n.machine.Runtime, cappedTarget)
	}
	n.Write(crioPolicy, `{"default": [{"type": "insecureAcceptAnything"}]}`)
	n.Write("/var/lib/crio.conf", fmt.Sprintf(crioConfig, n.defaultHandler(), cappedRuntime, n.nvidiaHandler(),
		!n.config.NRIOff, n.nriConfigDir(), n.nriTimeout()))
	return n.Spawn(crioDir+"/crio", "--config=/var/lib/crio.conf", "--config-dir=")
}

func (n *Node) importIntoCRIO(archive, name string) {
	n.Mkdir("/var/tmp")
	n.Command(crioDir+"/copyimg", "--root=/var/lib/containers/storage", "--runroot=/run/containers/storage", "--storage-driver=overlay",
		"--signature-policy="+crioPolicy, "--import-from=oci-archive:"+archive, "--image-name="+name).OK()
}

// CRI-O gives a privileged container every capability, and runc fails on one that the machine itself
// lacks, as a test machine may. containerd leaves those out by itself.
func init() {
	if os.Args[0] != cappedRuntime {
		return
	}
	// That of an exec.
	check(editFlagged(os.Args, "--process", "", capToMachine))
	check(BecomeRuntime(cappedTarget, os.Args, func(spec *specs.Spec) { capToMachine(spec.Process) }))
}

func capToMachine(process *specs.Process) {
	if held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0); held == 0 {
		sets := process.Capabilities
		for _, set := range []*[]string{&sets.Bounding, &sets.Effective, &sets.Permitted, &sets.Inheritable, &sets.Ambient} {
			*set = slices.DeleteFunc(*set, func(name string) bool { return name == "CAP_SYS_RESOURCE" })
		}
		process.OOMScoreAdj = nil
	}
}
