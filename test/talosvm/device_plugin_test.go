//go:build node

package talosvm

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/node"
)

// startBarePod has no controller that would replace it, were the kubelet to reject it.
func (m *machine) startBarePod() (gpu string) {
	m.Apply(fmt.Sprintf(`---
{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: main, image: %q,
  command: [sh, -c, %q], resources: {limits: {nvidia.com/gpu: 1}}}]}}`, node.BaseImage, listGPUs+"; cat "+bootID+"; exec sleep infinity"))
	gpu, _, _ = strings.Cut(m.Await(m.bootID(), "logs", "bare").Has("(UUID: GPU-").Output, "\n")
	return gpu
}

// cutPower ends the emulator at once. What the machine had yet to write to its disk is lost.
func (m *machine) cutPower() {
	before := m.bootID()
	m.qemu.Stop(syscall.SIGKILL)
	m.powerOn()
	m.awaitBoot(before)
}

// outlivesPowerCuts can fail with UnexpectedAdmissionError: the kubelet waits for no device plugin, and one emulated CPU makes the race close.
func (m *machine) outlivesPowerCuts() {
	m.AwaitResource("gpu", 2)
	gpu := m.startBarePod()
	// The kernel writes the pod's image to the disk within half a minute, and containerd does not wait for that.
	time.Sleep(40 * time.Second)
	for range 3 {
		m.cutPower()
		m.Await(m.bootID(), "logs", "bare").Has(gpu)
	}
	m.Kubectl("get", "events", "--field-selector=reason=UnexpectedAdmissionError").OK("No resources")
	m.Kubectl("delete", "pod", "bare").OK()
}

// handOutByChart follows the README from one install to a pod with one GPU.
func (m *machine) handOutByChart() {
	boot := m.bootID()
	m.runWorkload(m.block("README.md", "kubectl run"))
	m.talosctl("read", bootID).OK(boot)
	m.Logf("%s", m.shell(m.HelmTest(), m.block("README.md", "doctor --cluster")).OK("(UUID: GPU-").Lacks("FAIL").Output)
	m.Await("Simulated-GPU", "get", "nodes", "--label-columns=nvidia.com/gpu.product")
	m.Kubectl("wait", "node/node", "--for=condition=GPUReady").OK()
	m.doctorInChart().OK("nvidia.com/gpu from us: 2 healthy", "it is off, which the device plugin's pods can do without").Lacks("kernel-log")
}
