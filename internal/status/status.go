// Package status is what a running daemon tells doctor, and the socket that it tells it through.
// Both ends may be of different releases, so fields are only ever added.
package status

import (
	"cmp"
	"fmt"
	"time"
)

// Report is a daemon's view of the runtime and its containers.
type Report struct {
	Link   Link     `json:"link"`
	Missed []Missed `json:"missed"`
	// Skipped is nil until the runtime has listed its containers, and from a release that does not tell.
	Skipped []Skipped `json:"skipped"`
	// API is nil if the daemon does not use the Kubernetes API.
	API *Trouble `json:"api"`
}

// Trouble is a cause and its fix. Both are empty while all is well.
type Trouble struct {
	Cause string `json:"cause"`
	Fix   string `json:"fix"`
}

// Link is the state of the NRI connection.
type Link struct {
	Connected bool    `json:"connected"`
	Trouble   Trouble `json:"trouble"`
	// Idle is set on a node with no NVIDIA GPU, where the daemon does not register.
	Idle bool `json:"idle"`
	// Deferred is set while it puts that off for a pod that is stopping.
	Deferred bool `json:"deferred"`
	// Listing is set while the runtime has yet to list its containers for us.
	Listing bool `json:"listing"`
	// Retry is set after it has failed to.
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

// Compare orders by namespace, pod and container.
func (n Names) Compare(other Names) int {
	return cmp.Or(cmp.Compare(n.Namespace, other.Namespace), cmp.Compare(n.Pod, other.Pod),
		cmp.Compare(n.Container, other.Container))
}

// Recreate is the remedy for a container that we leave as it is.
func (n Names) Recreate() string {
	return fmt.Sprintf("recreate the pod, which ends its work; if a controller owns it: kubectl delete pod --namespace %q %q", n.Namespace, n.Pod)
}

// Large is a container with the size of its spec.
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
	// Flags would serve it.
	Flags []string `json:"flags"`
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

// Remedy does not have a pod deleted that may be at work.
func (m Missed) Remedy() string {
	if m.Unallotted {
		return "if it needs no GPU, let it run, and give its next pod NVIDIA_VISIBLE_DEVICES=void; if it does, fix any cause that is named, and " + m.Recreate()
	}
	return m.Recreate()
}
