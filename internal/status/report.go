package status

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/problem"
)

// Report is a daemon's view of the runtime and its containers.
type Report struct {
	Link    Link      `json:"link"`
	Missed  []Missed  `json:"missed"`
	Skipped []Skipped `json:"skipped"`
	// API is nil if the daemon does not use the Kubernetes API, and empty while that works.
	API *problem.Error `json:"api"`
}

// Link is the state of the NRI connection.
type Link struct {
	Connected bool          `json:"connected"`
	Trouble   problem.Error `json:"trouble"`
	// Idle is set on a node with no NVIDIA GPU, where the daemon does not register.
	Idle bool `json:"idle"`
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
	// One of these is set if its namespace would have to be shared, or trusted.
	NeedsSharing bool `json:"needsSharing"`
	NeedsTrust   bool `json:"needsTrust"`
}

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
