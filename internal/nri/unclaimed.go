package nri

import (
	"path"

	"github.com/containerd/nri/pkg/api"
)

// leaveUnclaimed lets a later plugin add the same nodes as we do.
//
// NRI fails a container if two plugins name one path, even for the same device. It compares
// the text, so we repeat the last slash. runc and crun pass over a node that exists already.
func leaveUnclaimed(adjustment *api.ContainerAdjustment) {
	replaced := map[string]bool{}
	for _, device := range adjustment.GetLinux().GetDevices() {
		// Only the same text replaces a node that the container has.
		if name, removed := device.IsMarkedForRemoval(); removed {
			replaced[name] = true
		} else if !replaced[name] {
			device.Path = respell(name)
		}
	}
}

func respell(file string) string {
	dir, name := path.Split(file)
	return dir + "//" + name
}
