package status

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/hostsocket"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
)

// Report is a daemon's view of the runtime and its containers.
type Report struct {
	// ID tells daemons apart.
	ID        string    `json:"id"`
	Readiness Readiness `json:"readiness"`
	// Overlooked is the Driver's.
	Overlooked string    `json:"overlooked"`
	Link       Link      `json:"link"`
	Missed     []Missed  `json:"missed"`
	Skipped    []Skipped `json:"skipped"`
	// API is nil if the daemon does not use the Kubernetes API, and empty while that works.
	API *problem.Error `json:"api"`
	// NodeStatus is the same for writing the Node.
	NodeStatus *problem.Error `json:"nodeStatus"`
	// Settings is empty while the daemon works as its config file says.
	Settings problem.Error `json:"settings"`
	// DevicePlugin is nil if that is off.
	DevicePlugin *DevicePlugin `json:"devicePlugin"`
}

// DevicePlugin is how a daemon stands with the kubelet.
type DevicePlugin struct {
	// Standby is set while another daemon is the device plugin, or the node has no GPU.
	Standby bool `json:"standby"`
	// Yields is set while another program hands them out.
	Yields bool `json:"yields"`
	// Resources are those that the kubelet has from us.
	Resources []Resource `json:"resources"`
	// Unready says why this daemon could not replace another.
	Unready string `json:"unready"`
	// Faults need mending. Notes say why something is not offered, and may be as intended.
	Faults []problem.Error `json:"faults"`
	Notes  []problem.Error `json:"notes"`
}

// Resource counts the devices of one, such as nvidia.com/gpu.
type Resource struct {
	Name      string `json:"name"`
	Healthy   int    `json:"healthy"`
	Unhealthy int    `json:"unhealthy"`
}

// Link is the state of the NRI connection.
type Link struct {
	Connected bool          `json:"connected"`
	Trouble   problem.Error `json:"trouble"`
	// Idle is set on a node that is not served by design, where the daemon does not register.
	Idle bool `json:"idle"`
	// Off is set while the runtime has no NRI socket, and the device plugin does without.
	Off bool `json:"off"`
	// Deferred is set while it puts that off for a pod that is stopping.
	Deferred bool `json:"deferred"`
	// Syncing is set while it waits for NRI's Synchronize.
	Syncing bool `json:"syncing"`
	// Retry is set after that has failed.
	Retry time.Time `json:"retry,omitzero"`
	// Large are the largest containers that may be why.
	Large []Large `json:"large"`
}

// Names are how people know a container.
type Names struct {
	Namespace string `json:"namespace"`
	Pod       string `json:"pod"`
	Container string `json:"container"`
}

func (n Names) String() string {
	return fmt.Sprintf("container %q of pod %q in namespace %q", n.Container, n.Pod, n.Namespace)
}

func (n Names) Compare(other Names) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Pod, other.Pod),
		cmp.Compare(n.Container, other.Container))
}

func (n Names) Fields() logrus.Fields {
	return logrus.Fields{"namespace": n.Namespace, "pod": n.Pod, "container": n.Container}
}

// Recreate is the remedy for a container that we leave as it is.
func (n Names) Recreate() string {
	return fmt.Sprintf("recreate the pod, which ends its work; if a controller owns it: kubectl delete pod --namespace %q %q", n.Namespace, n.Pod)
}

type Large struct {
	Names
	Bytes int `json:"bytes"`
}

// Skipped is a running container that asked for a GPU, and that the settings leave without our driver.
type Skipped struct {
	Names
	// ID and PID let doctor look into it.
	ID  string `json:"id"`
	PID uint32 `json:"pid"`
	// Handler is its runtime handler, if that is among the reasons.
	Handler string `json:"handler"`
	// DevicePlugin is set if it is one itself. That ends without a driver, so it is listed until its pod stops.
	DevicePlugin bool `json:"devicePlugin"`
	// ControlOnly is set if its device plugin must change. Otherwise one of the others is,
	// if its namespace would have to grant by the RuntimeClass, be shared, or be trusted.
	ControlOnly  bool `json:"controlOnly"`
	NeedsClass   bool `json:"needsClass"`
	NeedsSharing bool `json:"needsSharing"`
	NeedsTrust   bool `json:"needsTrust"`
}

// What is wrong with a container that is ControlOnly, and the cure.
const (
	ControlOnlyCause = "its device plugin has passed the control nodes and not the GPU's, as HAMi does for dynamic MIG"
	ControlOnlyFix   = "set that plugin's deviceListStrategy to volume-mounts, which names the device in a way that a pod cannot forge"
)

// The same for one that is a DevicePlugin.
const (
	DevicePluginCause = "it is a device plugin that is not privileged"
	DevicePluginFix   = "make it privileged and have it pass device nodes: for NVIDIA's, upgrade its chart with --reset-then-reuse-values --set compatWithCPUManager=true"
)

// Missed is a running container that lacks the driver it is entitled to.
type Missed struct {
	Names
	// Why says what keeps us from restarting it.
	Why string `json:"why"`
	// Pending is set if that should pass.
	Pending bool `json:"pending"`
	// Unallotted is set if it may only have its image's variable, and do its work without a GPU.
	Unallotted bool `json:"unallotted"`
}

// Remedy tells nobody to delete a pod that may be doing its work.
func (m Missed) Remedy() string {
	if m.Unallotted {
		return "if it needs no GPU, let it run, and give its next pod NVIDIA_VISIBLE_DEVICES=void; if it does, fix any cause that is named, and " + m.Recreate()
	}
	return m.Recreate()
}

const (
	timeout = 5 * time.Second
	// peerTimeout is within a probe's.
	peerTimeout   = time.Second
	maxReportSize = 16 << 20
)

// Tell answers a connection with the report, and reads nothing.
func (m *Monitor) Tell(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_ = json.NewEncoder(conn).Encode(m.Report())
}

// Ask returns the report of a running daemon, by preference of one that is connected, with the part of the one that is the device plugin.
// It returns neither a report nor an error if none listens.
func Ask(dir state.Dir) (best *Report, failure error) {
	paths, failure := dir.Sockets(state.StatusDir)
	if errors.Is(failure, fs.ErrNotExist) {
		return nil, nil
	}
	var devicePlugin *DevicePlugin
	for _, socket := range paths {
		report, err := ask[Report](dir.Host, socket)
		if err == nil && report.DevicePlugin != nil && (devicePlugin == nil || devicePlugin.Standby) {
			devicePlugin = report.DevicePlugin
		}
		switch {
		case isGone(err):
		case err != nil:
			failure = err
		case best == nil || report.Link.Connected:
			best = report
		}
	}
	if best != nil {
		best.DevicePlugin = devicePlugin
		return best, nil
	}
	return nil, failure
}

// AskPeers returns the reports of the host's daemons other than the monitor's, whatever their state directories.
func (m *Monitor) AskPeers(host *rootfs.Root) (peers []*Report) {
	for _, conn := range state.DialAll(host, state.StatusDir) {
		if report, err := read[Report](conn, peerTimeout); err == nil && report.ID != m.Report().ID {
			peers = append(peers, report)
		}
	}
	return peers
}

// isGone is true of the socket of a daemon that was killed.
func isGone(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
}

func ask[T Report | Inventory](host *rootfs.Root, socket string) (*T, error) {
	conn, err := hostsocket.Socket{Host: host, Path: socket}.Dial()
	if err != nil {
		return nil, err
	}
	return read[T](conn, timeout)
}

func read[T Report | Inventory](conn net.Conn, timeout time.Duration) (*T, error) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout))
	answer := new(T)
	return answer, json.NewDecoder(io.LimitReader(conn, maxReportSize)).Decode(answer)
}
