//go:build node

package talosvm

import (
	"fmt"
	"regexp"
	"strings"

	"nri-nvidia-driver/test/node"
)

// listGPUs is what each pod here runs.
const listGPUs = "nvidia-smi -L || echo no driver"

// podSpec asks for all GPUs by the variable alone.
func podSpec(privileged bool, script string) string {
	return fmt.Sprintf(`terminationGracePeriodSeconds: 0, automountServiceAccountToken: false, hostPID: %t, containers: [{name: main, image: %q,
  command: [sh, -c, %q], securityContext: {privileged: %[1]t}, env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]}]`, privileged, node.BaseImage, script)
}

// start makes a pod. Those in kube-system are privileged.
func (m *machine) start(namespace, script string) (name string) {
	m.Helper()
	m.pods++
	name = fmt.Sprint("pod-", m.pods)
	m.Apply(fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s}, spec: {restartPolicy: Never, %s}}",
		name, namespace, podSpec(namespace == system, script)))
	return name
}

// run returns a new pod's log, once it has ended well.
func (m *machine) run(namespace, script string) node.Result {
	m.Helper()
	name, in := m.start(namespace, script), "--namespace="+namespace
	m.Await("terminated", "get", in, "pod/"+name, "--output=jsonpath={.status.containerStatuses[0].state}").Has(`"exitCode":0`)
	defer m.Kubectl("delete", in, "pod/"+name, "--wait=false")
	return m.Kubectl("logs", in, name).OK()
}

func (m *machine) requireServed(namespace string) {
	m.Helper()
	m.run(namespace, listGPUs).Has(node.UUID(0), node.UUID(1))
}

// requireRefused allows for a privileged pod, which has all of the host's devices.
func (m *machine) requireRefused(namespace string) {
	m.Helper()
	m.run(namespace, `! command -v nvidia-smi && { test -e /dev/kmsg || test ! -e /dev/nvidiactl; }`)
}

// startEarlyBird keeps a GPU container on the node, which at each boot is among the first. Nothing restarts it if it is missed.
func (m *machine) startEarlyBird() {
	m.Apply(`---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: early, namespace: ` + system + `},
  spec: {selector: {matchLabels: {app: early}}, template: {metadata: {labels: {app: early}},
  spec: {` + podSpec(true, listGPUs+"; cat "+bootID+"; exec sleep infinity") + `}}}}`)
}

const bootID = "/proc/sys/kernel/random/boot_id"

func (m *machine) bootID() string { return strings.TrimSpace(m.talosctl("read", bootID).Output) }

// requireEarlyBirdServed also waits for the node to be back.
func (m *machine) requireEarlyBirdServed() {
	m.Helper()
	m.Await(m.bootID(), "logs", "--namespace="+system, "daemonset/early").Has(node.UUID(0))
}

// processID returns that of the process whose command line ends in a pattern, or "".
func (m *machine) processID(command string) string {
	for line := range strings.Lines(m.talosctl("processes").Output) {
		if regexp.MustCompile(command + `\s*$`).MatchString(line) {
			return strings.Fields(line)[1]
		}
	}
	return ""
}

// kill has a pod signal one process of the node, and waits for its successor.
func (m *machine) kill(command string) {
	m.Helper()
	before := m.processID(command)
	if before == "" {
		m.Fatalf("no %s runs", command)
	}
	// Under workload isolation a pod sees the process by another number, which is its last.
	_, numbers, _ := strings.Cut(m.talosctl("read", "/proc/"+before+"/status").OK().Output, "NSpid:")
	numbers, _, _ = strings.Cut(numbers, "\n")
	signal := "KILL"
	if command == sandboxd {
		// The first process of a namespace is safe from SIGKILL within it.
		signal = "ABRT"
	}
	killer := m.start(system, "kill -"+signal+" "+numbers[strings.LastIndex(numbers, "\t")+1:])
	m.Eventually("another "+command, func() bool { now := m.processID(command); return now != "" && now != before })
	// A kubelet that has died with it would run it again.
	m.Kubectl("delete", "--namespace="+system, "pod/"+killer, "--force").OK()
}

func (m *machine) outlives(kills ...string) {
	for _, command := range kills {
		m.kill(command)
		m.requireServed("media")
	}
}
