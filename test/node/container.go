package node

import (
	"context"
	"encoding/json"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Container is what the kubelet would ask of CRI.
type Container struct {
	// Script runs in the shell, which stops at the first failure. Command runs with none.
	Script  string
	Command []string
	Image   string
	Env     []string

	Privileged      bool
	User            int64
	ReadOnlyRoot    bool
	NoNewPrivileges bool
	// DropCapabilities leaves it none.
	DropCapabilities bool
	// Devices are host nodes, as the device plugin passes them.
	Devices    []string
	CDIDevices []string
	// Mounts maps paths in the container to host paths.
	Mounts map[string]string
	// These apply to all of Mounts.
	Propagation    cri.MountPropagation
	ReadOnlyMounts bool

	// The rest is about its pod. Containers that agree on it share one.
	Namespace string
	// Annotation is the value of the pod's nvidia.cdi.k8s.io annotation for this container.
	Annotation string
	// RestartMissed is the value of the pod's annotation for or against restarts.
	RestartMissed string
	RequirePlugin bool
	Handler       string
	UserNamespace bool
}

// The kinds of propagation, as a pod names them.
const (
	HostToContainer = cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER
	Bidirectional   = cri.MountPropagation_PROPAGATION_BIDIRECTIONAL
)

// Validator is privileged and asks by variable, like the GPU Operator's own containers.
func Validator(script string) Container {
	return Container{Script: script, Privileged: true, Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}}
}

// Workload was given GPU 0 by the device plugin.
func Workload(script string) Container {
	return Container{Script: script, Devices: []string{"/dev/nvidia0"}, Env: []string{"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_VISIBLE_DEVICES=" + UUID(0)}}
}

// From returns the container with another image.
func (c Container) From(image string) Container {
	c.Image = image
	return c
}

// WithEnv returns the container with more variables.
func (c Container) WithEnv(variables ...string) Container {
	c.Env = append(c.Env[:len(c.Env):len(c.Env)], variables...)
	return c
}

// Run runs a container to its end and removes it.
func (n *Node) Run(c Container) Result {
	n.Helper()
	id, err := n.Launch(n.Request(c))
	if id != "" {
		defer n.Remove(id)
	}
	if err != nil {
		return Result{node: n, Output: err.Error(), Code: -1}
	}
	return n.Wait(id)
}

// RunOnceResolved runs a container once containerd has read the specs of its CDI devices.
func (n *Node) RunOnceResolved(c Container) (result Result) {
	n.Helper()
	n.Eventually(strings.Join(c.CDIDevices, ", "), func() bool {
		result = n.Run(c)
		return !strings.Contains(result.Output, "unresolvable CDI devices")
	})
	return result
}

// Background starts a container that idles, and returns its ID.
func (n *Node) Background(c Container) string {
	n.Helper()
	id := n.Create(c)
	n.Must(n.Begin(id))
	return id
}

// Create makes a container that idles once it is started, and returns its ID.
func (n *Node) Create(c Container) string {
	n.Helper()
	c.Command = []string{"sleep", "infinity"}
	return n.CreateFrom(n.Request(c))
}

// CreateFrom is Create for a request, whose command it keeps.
func (n *Node) CreateFrom(request *cri.CreateContainerRequest) string {
	n.Helper()
	created, err := n.CRI.CreateContainer(context.Background(), request)
	n.Must(err)
	return created.GetContainerId()
}

// Begin starts a container that was created.
func (n *Node) Begin(id string) error {
	_, err := n.CRI.StartContainer(context.Background(), &cri.StartContainerRequest{ContainerId: id})
	return err
}

// Launch creates and starts a container. It may be called concurrently.
func (n *Node) Launch(request *cri.CreateContainerRequest) (id string, err error) {
	created, err := n.CRI.CreateContainer(context.Background(), request)
	if err == nil {
		err = n.Begin(created.GetContainerId())
	}
	return created.GetContainerId(), err
}

// Wait returns the result of a container once it has ended.
func (n *Node) Wait(id string) Result {
	n.Helper()
	var status *cri.ContainerStatus
	n.Eventually("a container to end", func() bool {
		status = n.status(id, false).GetStatus()
		return status.GetState() == cri.ContainerState_CONTAINER_EXITED
	})
	var output strings.Builder
	for line := range strings.Lines(n.Read(status.GetLogPath())) {
		output.WriteString(strings.SplitN(line, " ", 4)[3])
	}
	return Result{node: n, Output: output.String(), Code: int(status.GetExitCode())}
}

// Exec runs a script in a running container.
func (n *Node) Exec(id, script string) Result {
	n.Helper()
	done, err := n.CRI.ExecSync(context.Background(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"sh", "-ec", script}})
	n.Must(err)
	return Result{node: n, Output: string(done.GetStdout()) + string(done.GetStderr()), Code: int(done.GetExitCode())}
}

// Remove kills and removes a container.
func (n *Node) Remove(id string) {
	n.Helper()
	_, err := n.CRI.RemoveContainer(context.Background(), &cri.RemoveContainerRequest{ContainerId: id})
	n.Must(err)
}

// Spec returns the OCI spec that a container was created with.
func (n *Node) Spec(id string) *specs.Spec { return n.info(id).RuntimeSpec }

// PID returns a container's first process.
func (n *Node) PID(id string) int { return n.info(id).PID }

type containerInfo struct {
	RuntimeSpec *specs.Spec
	PID         int
}

func (n *Node) info(id string) (info containerInfo) {
	n.Must(json.Unmarshal([]byte(n.status(id, true).GetInfo()["info"]), &info))
	return info
}

func (n *Node) status(id string, verbose bool) *cri.ContainerStatusResponse {
	status, err := n.CRI.ContainerStatus(context.Background(), &cri.ContainerStatusRequest{ContainerId: id, Verbose: verbose})
	n.Must(err)
	return status
}
