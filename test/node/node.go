package node

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// Tools is where the node sees what the Makefile has built.
	Tools = Repo + "/.tools"
	// Binary is the plugin.
	Binary = Repo + "/bin/nri-nvidia-driver"
	// StateDir is the plugin's default state directory.
	StateDir = "/run/nri-nvidia-driver"

	// patience bounds every wait. It is no measure of speed.
	patience = 90 * time.Second
)

// Config describes a node. The zero value is Talos 1.13 with two GPUs,
// containerd with runc, and the plugin connected.
type Config struct {
	Host *Host
	// Prepare runs on the node before containerd starts.
	Prepare func(n *Node)
	// NoDriver leaves out the module and its files.
	NoDriver bool
	// NoGPU also leaves the PCI bus without one.
	NoGPU bool

	// Runtime is "crun" or "runc" for conda-forge's build. Our own runc lacks seccomp.
	Runtime  string
	NRIOff   bool
	CDIOff   bool
	NoPlugin bool
	// NRIValidator turns on containerd's check of required plugins.
	NRIValidator bool
	// NRITimeout replaces the time that containerd gives a plugin to answer.
	NRITimeout time.Duration
	// NRIConfigDir is where containerd looks for the configs of plugins that it starts.
	NRIConfigDir string
	// KernelInContainers shows containers the simulated module too, as NVIDIA's own programs look for it.
	KernelInContainers bool
	// CgroupV2 gives the node those whatever the machine has, perhaps with no controller.
	CgroupV2 bool
	// Flags are the plugin's.
	Flags []string
	// Needs names the directories of .tools that not every machine can build.
	Needs []string

	// containerdConfig returns a file to use in place of the usual one.
	containerdConfig func(n *Node) string
}

// Reporter is the part of testing.TB that a node needs.
type Reporter interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Node is the machine that this process runs in. Its methods fail the test.
type Node struct {
	Reporter
	// Kernel is nil where the module is real.
	Kernel *Kernel
	// Containerd is CRI-O where that stands in its place.
	Containerd *Process
	Plugin     *Process
	CRI        cri.RuntimeServiceClient

	config    Config
	machine   Machine
	socket    string
	handlers  Handlers
	images    cri.ImageServiceClient
	processes []*Process
	pods      map[string]*sandbox
	layers    map[string][]v1.Descriptor
	serial    int
	writable  int
}

// On returns the node around this process, with nothing started or changed.
func On(reporter Reporter, machine Machine, config Config) *Node {
	return &Node{Reporter: reporter, config: config, machine: machine, socket: Socket, pods: map[string]*sandbox{}, layers: map[string][]v1.Descriptor{}}
}

// Start boots the simulated node around a process that is Inside.
func Start(reporter Reporter, config Config) *Node {
	n := On(reporter, simulated(config.Runtime), config)
	n.Kernel = &Kernel{node: n, GPUs: 2, UVMMajor: 481}
	if config.CgroupV2 {
		n.Copy("/proc/self/exe", withoutShares)
		n.Link(n.machine.Runtime, withoutShares+".next")
		n.machine.Runtime = withoutShares
	}
	host := config.host()
	n.Change(func() {
		n.Write("/etc/os-release", "ID="+host.ID+"\n")
		n.Mkdir("/home")
		n.Write("/sys/bus/pci/devices/0000:00:00.0/vendor", "0x8086\n")
		if !config.NoGPU {
			n.Kernel.Plug()
		}
		if !config.NoDriver && !config.NoGPU {
			n.Kernel.Load(host.Install(n, Version))
		}
		if config.Prepare != nil {
			config.Prepare(n)
		}
	})
	n.StartContainerd()
	n.ImportAs(BaseImage, TestImage, Tools+"/roots/image")
	if !config.NoPlugin {
		n.Plugin = n.StartPlugin(config.Flags...)
	}
	return n
}

// Change makes the root writable for a while, as an update of the host does.
func (n *Node) Change(change func()) {
	n.Must(unix.Mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT, ""))
	n.writable++
	change()
	if n.writable--; n.writable == 0 {
		n.Must(unix.Mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	}
}

// Must fails on an error.
func (n *Node) Must(err error) {
	n.Helper()
	if err != nil {
		n.Fatalf("%v", err)
	}
}

// Eventually waits until a condition holds.
func (n *Node) Eventually(what string, holds func() bool) {
	n.Helper()
	n.Within(patience, what, holds)
}

// Within is Eventually for what has long waits of its own.
func (n *Node) Within(limit time.Duration, what string, holds func() bool) {
	n.Helper()
	for start := time.Now(); !holds(); time.Sleep(min(time.Since(start)/8+2*time.Millisecond, n.machine.allow(250*time.Millisecond))) {
		if time.Since(start) > n.machine.allow(limit) {
			n.Fatalf("gave up waiting for %s", what)
		}
	}
}

var othersMounts = regexp.MustCompile(`^/run/(net|uts|ipc)ns|^/var/lib/kubelet|/containers/storage/`)

// Mounts lists the node's mount points, less those of the runtime and the kubelet.
func (n *Node) Mounts() []string {
	var points []string
	for line := range strings.Lines(n.Read("/proc/self/mountinfo")) {
		point := strings.Fields(line)[4]
		ofPod := strings.HasPrefix(point, "/run/containerd/") && !strings.Contains(point, "/rootfs/")
		if !ofPod && !othersMounts.MatchString(point) {
			points = append(points, point)
		}
	}
	return points
}

func (n *Node) name(prefix string) string {
	n.serial++
	return fmt.Sprint(prefix, n.serial)
}

// LogIfFailed shows the latest logs after a test that failed.
func (n *Node) LogIfFailed(t *testing.T) {
	if !t.Failed() {
		return
	}
	for _, process := range n.processes[max(0, len(n.processes)-8):] {
		lines := bytes.SplitAfter([]byte(process.Log()), []byte("\n"))
		n.Logf("the log of %s ends with:\n%s", process.Path, bytes.Join(lines[max(0, len(lines)-25):], nil))
	}
}
