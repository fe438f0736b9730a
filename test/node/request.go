package node

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/pkg/cdi"
)

// Request turns a container into a CRI request, and starts its pod if need be.
func (n *Node) Request(c Container) *cri.CreateContainerRequest {
	n.Helper()
	name := n.name("container")
	pod := n.sandboxFor(c, name)
	if c.Command == nil {
		c.Command = []string{"sh", "-ec", c.Script}
	}
	image := cmp.Or(c.Image, BaseImage)
	config := &cri.ContainerConfig{
		Metadata: &cri.ContainerMetadata{Name: name},
		Image:    &cri.ImageSpec{Image: image, UserSpecifiedImage: image},
		Command:  c.Command,
		LogPath:  name + ".log",
		Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{
			Privileged: c.Privileged, RunAsUser: &cri.Int64Value{Value: c.User}, ReadonlyRootfs: c.ReadOnlyRoot,
			NoNewPrivs: c.NoNewPrivileges, NamespaceOptions: pod.config.GetLinux().GetSecurityContext().GetNamespaceOptions(),
		}},
	}
	if c.DropCapabilities {
		config.Linux.SecurityContext.Capabilities = &cri.Capability{DropCapabilities: []string{"ALL"}}
	}
	config.Labels = map[string]string{
		"io.kubernetes.pod.namespace": pod.config.GetMetadata().GetNamespace(), "io.kubernetes.pod.name": pod.config.GetMetadata().GetName(),
		"io.kubernetes.container.name": name,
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
		if strings.HasPrefix(device, cdi.KindAllotted) {
			// Our device plugin names it in both ways.
			config.Annotations = map[string]string{cdi.AllottedAnnotation + "gpu": device}
		}
	}
	for inside, host := range c.Mounts {
		config.Mounts = append(config.Mounts, &cri.Mount{ContainerPath: inside, HostPath: host, Propagation: c.Propagation, Readonly: c.ReadOnlyMounts})
	}
	return &cri.CreateContainerRequest{PodSandboxId: pod.id, SandboxConfig: pod.config, Config: config}
}

type sandbox struct {
	id     string
	config *cri.PodSandboxConfig
}

func (n *Node) sandboxFor(c Container, containerName string) *sandbox {
	n.Helper()
	annotations := map[string]string{}
	if c.Annotation != "" {
		annotations["nvidia.cdi.k8s.io/container."+containerName] = c.Annotation
	}
	if c.RestartMissed != "" {
		annotations["nri-nvidia-driver/restart-missed"] = c.RestartMissed
	}
	if c.RequirePlugin {
		annotations["required-plugins.noderesource.dev"] = "[nri-nvidia-driver]"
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
		Metadata:    &cri.PodSandboxMetadata{Name: name, Uid: name, Namespace: cmp.Or(c.Namespace, "default")},
		Annotations: annotations,
		// Or containerd would copy the machine's, which may be a link into a /run that we have covered.
		DnsConfig:    &cri.DNSConfig{},
		LogDirectory: n.machine.Var + "/log/" + name,
		Linux:        &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{Privileged: !c.UserNamespace, NamespaceOptions: namespaces}},
	}
	if n.machine.Systemd {
		config.Linux.CgroupParent = "kubepods.slice"
	}
	started, err := n.CRI.RunPodSandbox(context.Background(), &cri.RunPodSandboxRequest{Config: config, RuntimeHandler: c.Handler})
	n.Must(err)
	n.pods[key] = &sandbox{started.GetPodSandboxId(), config}
	return n.pods[key]
}

// StopPods kills every pod, and returns their IDs.
func (n *Node) StopPods() (ids []string) {
	n.Helper()
	pods, err := n.CRI.ListPodSandbox(context.Background(), &cri.ListPodSandboxRequest{})
	n.Must(err)
	for _, pod := range pods.GetItems() {
		_, err := n.CRI.StopPodSandbox(context.Background(), &cri.StopPodSandboxRequest{PodSandboxId: pod.GetId()})
		n.Must(err)
		ids = append(ids, pod.GetId())
	}
	return ids
}

// RemovePods ends and removes every pod, with its containers.
func (n *Node) RemovePods() {
	n.Helper()
	for _, id := range n.StopPods() {
		_, err := n.CRI.RemovePodSandbox(context.Background(), &cri.RemovePodSandboxRequest{PodSandboxId: id})
		n.Must(err)
	}
	clear(n.pods)
}

// MemoryLimit returns the resources of a container that may use so many bytes.
func MemoryLimit(bytes int64) *cri.LinuxContainerResources {
	return &cri.LinuxContainerResources{MemoryLimitInBytes: bytes}
}
