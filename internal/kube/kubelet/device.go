package kubelet

import (
	"regexp"
	"strconv"
	"strings"
)

// Device is one unit of a resource, as the kubelet counts them.
type Device struct{ Resource, ID string }

// ShareID is NVIDIA's ID for one of the replicas of a GPU or MIG device.
func ShareID(uuid string, replica int) string { return uuid + "::" + strconv.Itoa(replica) }

// SplitID undoes ShareID. replica is empty for an ID of another form.
func SplitID(id string) (uuid, replica string) {
	uuid, replica, _ = strings.Cut(id, "::")
	return uuid, replica
}

// Target is what a device stands for. It is zero if that is no NVIDIA GPU.
type Target struct {
	// UUID is set for the IDs that we and NVIDIA's plugin use, and Share if that is one of several replicas.
	UUID    string
	Share   bool
	Replica int
	// Node is set for GKE's, as in /dev/nvidia0.
	Node string
	// Any is set where the ID does not tell. HAMi's name a GPU, but its scheduler gives the pod whichever it likes.
	Any bool
}

var (
	nvidiaID = regexp.MustCompile(`^((?:GPU|MIG)-[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})(?:::(\d{1,9}))?$`)
	gkeID    = regexp.MustCompile(`^(nvidia\d+)(?:/|$)`)
)

func (d Device) Target() Target {
	if match := nvidiaID.FindStringSubmatch(d.ID); match != nil {
		replica, err := strconv.Atoi(match[2])
		return Target{UUID: match[1], Share: err == nil, Replica: replica}
	}
	if match := gkeID.FindStringSubmatch(d.ID); match != nil {
		return Target{Node: "/dev/" + match[1]}
	}
	return Target{Any: d.Resource == GPUResource || strings.HasPrefix(d.ID, "GPU-") || strings.HasPrefix(d.ID, "MIG-")}
}
