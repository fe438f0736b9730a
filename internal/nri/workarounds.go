package nri

import (
	"maps"
	"net"
	"path"
	"strings"

	"github.com/containerd/nri/pkg/api"
)

// leaveUnclaimed lets a later plugin add the same nodes as we do.
//
// NRI fails a container if two plugins name one path, even for the same device. It compares the
// text, so we repeat the last slash. runc and crun pass over a node that exists already.
// This can go once NRI accepts equal devices from two plugins, which 0.12 does not.
func leaveUnclaimed(adjustment *api.ContainerAdjustment) {
	replaced := map[string]bool{}
	for _, device := range adjustment.GetLinux().GetDevices() {
		// Only the same text replaces a node that the container has.
		if name, removed := device.IsMarkedForRemoval(); removed {
			replaced[name] = true
		} else if !replaced[name] {
			device.Path = path.Dir(name) + "///" + path.Base(name)
		}
	}
}

// slim drops what no decision reads, as a container may have megabytes of it, and NRI's library
// keeps every message of a Synchronize until the last. This can go once it passes each on, as 0.12 does not.
func slim(pods []*api.PodSandbox, specs []*api.Container) {
	for _, pod := range pods {
		maps.DeleteFunc(pod.GetAnnotations(), func(key, _ string) bool { return !strings.Contains(key, "nvidia") })
		clear(pod.GetLabels())
	}
	for _, spec := range specs {
		var env []string
		for _, variable := range spec.GetEnv() {
			if strings.HasPrefix(variable, "NVIDIA_") || strings.HasPrefix(variable, "LD_LIBRARY_PATH=") {
				env = append(env, variable)
			}
		}
		spec.Env, spec.Args, spec.Labels, spec.Annotations = env, nil, nil, nil
	}
}

// watchedConn reports a failed read, because the library's Start never returns if the runtime
// dies between registering and configuring us. This can go once it does, as in 0.12 it does not.
type watchedConn struct {
	net.Conn
	failed func(error)
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if err != nil {
		c.failed(err)
	}
	return n, err
}
