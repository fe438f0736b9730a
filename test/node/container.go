package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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

	Privileged   bool
	User         int64
	ReadOnlyRoot bool
	// Devices are host nodes, as the device plugin passes them.
	Devices    []string
	CDIDevices []string
	// Mounts maps paths in the container to host paths.
	Mounts map[string]string
	// Bidirectional applies to all of Mounts.
	Bidirectional bool

	// The rest is about its pod. Containers that agree on it share one.
	Namespace string
	// Annotation is the value of the pod's nvidia.cdi.k8s.io annotation for this container.
	Annotation    string
	Handler       string
	UserNamespace bool
}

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

// Background starts a container that idles, and returns its ID.
func (n *Node) Background(c Container) string {
	n.Helper()
	c.Command = []string{"sleep", "infinity"}
	id, err := n.Launch(n.Request(c))
	n.Must(err)
	return id
}

// Launch creates and starts a container. It may be called concurrently.
func (n *Node) Launch(request *cri.CreateContainerRequest) (id string, err error) {
	created, err := n.CRI.CreateContainer(context.Background(), request)
	if err == nil {
		_, err = n.CRI.StartContainer(context.Background(), &cri.StartContainerRequest{ContainerId: created.GetContainerId()})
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
func (n *Node) Spec(id string) *specs.Spec {
	var info struct{ RuntimeSpec *specs.Spec }
	n.Must(json.Unmarshal([]byte(n.status(id, true).GetInfo()["info"]), &info))
	return info.RuntimeSpec
}

func (n *Node) status(id string, verbose bool) *cri.ContainerStatusResponse {
	status, err := n.CRI.ContainerStatus(context.Background(), &cri.ContainerStatusRequest{ContainerId: id, Verbose: verbose})
	n.Must(err)
	return status
}

// Request turns a container into a CRI request, and starts its pod if need be.
func (n *Node) Request(c Container) *cri.CreateContainerRequest {
	n.Helper()
	name := n.name("container")
	pod := n.sandboxFor(c, name)
	if c.Command == nil {
		c.Command = []string{"sh", "-ec", c.Script}
	}
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name},
		Image:    &cri.ImageSpec{Image: cmp.Or(c.Image, BaseImage)},
		Command:  c.Command,
		LogPath:  name + ".log",
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{
			Privileged: c.Privileged, RunAsUser: &cri.Int64Value{Value: c.User}, ReadonlyRootfs: c.ReadOnlyRoot,
			NamespaceOptions: pod.config.GetLinux().GetSecurityContext().GetNamespaceOptions(),
		}},
	}
	for _, variable := range c.Env {
		key, value, _ := strings.Cut(variable, "=")
		config.Envs = append(config.Envs, &cri.KeyValue{Key: key, Value: []byte(value)})
	}
	for _, device := range c.Devices {
		config.Devices = append(config.Devices, &cri.Device{HostPath: device, ContainerPath: device, Permissions: "rw"})
	}
	for _, device := range c.CDIDevices {
		config.CDIDevices = append(config.CDIDevices, &cri.CDIDevice{Name: device})
	}
	for inside, host := range c.Mounts {
		mount := &cri.Mount{ContainerPath: inside, HostPath: host}
		if c.Bidirectional {
			mount.Propagation = cri.MountPropagation_PROPAGATION_BIDIRECTIONAL
		}
		config.Mounts = append(config.Mounts, mount)
	}
	return &cri.CreateContainerRequest{PodSandboxId: pod.id, SandboxConfig: pod.config, Config: config}
}

type sandbox struct {
	id     string
	config *cri.PodSandboxConfig
}

func (n *Node) sandboxFor(c Container, containerName string) *sandbox {
	n.Helper()
	var annotations map[string]string
	if c.Annotation != "" {
		annotations = map[string]string{"nvidia.cdi.k8s.io/container." + containerName: c.Annotation}
	}
	key := fmt.Sprint(c.Namespace, "/", c.Handler, c.UserNamespace, annotations)
	if pod := n.pods[key]; pod != nil {
		return pod
	}
	name := n.name("pod")
	namespaces := &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}
	if c.UserNamespace {
		ids := []*cri.IDMapping{{HostId: 1 << 20, Length: 1 << 16}}
		namespaces.Network, namespaces.UsernsOptions = cri.NamespaceMode_POD, &cri.UserNamespace{Mode: cri.NamespaceMode_POD, Uids: ids, Gids: ids}
	}
	config := &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: name, Uid: name, Namespace: cmp.Or(c.Namespace, "default")},
		Annotations:  annotations,
		LogDirectory: "/var/log/" + name,
		Linux:        &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{Privileged: !c.UserNamespace, NamespaceOptions: namespaces}},
	}
	started, err := n.CRI.RunPodSandbox(context.Background(), &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: c.Handler})
	n.Must(err)
	n.pods[key] = &sandbox{started.GetPodSandboxId(), config}
	return n.pods[key]
}

// MemoryLimit returns the resources of a container that may use so many bytes.
func MemoryLimit(bytes int64) *cri.LinuxContainerResources {
	return &cri.LinuxContainerResources{MemoryLimitInBytes: bytes}
}
