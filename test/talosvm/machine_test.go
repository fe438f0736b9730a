//go:build node

package talosvm

import (
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

const (
	gateway, nodeAddress = "10.5.0.1", "10.5.0.2"
	kubernetesVersion    = "1.34.3"
	inChart              = "--namespace=nri-nvidia-driver"
	// system is the namespace in which Talos allows privileged pods.
	system = "kube-system"
	// slowness multiplies our patience.
	slowness = 3
)

// kernelArguments are the node's own, in the guide's words.
var kernelArguments = []string{
	"console=ttyS0", "net.ifnames=0", "ip=" + nodeAddress + "::" + gateway + ":255.255.255.0:node:eth0:off:" + gateway,
	// Debian's kernel puts AppArmor first, and knows no key for our modules. The kubelet insists on the last.
	"lsm=yama,selinux,bpf,lockdown,landlock", "-module.sig_enforce", "oops=panic",
	// These only save time.
	"mitigations=off", "pti=off", "init_on_alloc=0", "talos.dashboard.disabled=1",
	// Each Go program sleeps for microseconds at a time. A timer interrupt for each is slow to emulate.
	"highres=off",
	// So that each boot passes through the firmware and the boot loader.
	"sysctl.kernel.kexec_load_disabled=1",
}

// machine is a Talos worker with two GPUs, in its cluster.
type machine struct {
	*kube.Cluster
	t *testing.T
	// series is as "1.14", and version as "v1.14.1".
	series, version string
	qemu            *node.Process
	pods            int
}

// onTalos runs body on a node that has NVIDIA's extensions, and nothing of ours.
func onTalos(t *testing.T, series string, body func(m *machine)) {
	onWorkstation(t, series, func() {
		t.Chdir(home)
		n := node.On(t, node.Machine{Plugin: node.Binary, Slowness: slowness}, node.Config{})
		m := &machine{Cluster: &kube.Cluster{Node: n}, t: t, series: series}
		t.Cleanup(m.logIfFailed)
		_, release, _ := strings.Cut(m.Read(m.tool("source/os-release")), "VERSION_ID=")
		m.version = strings.Fields(release)[0]
		m.startCluster()
		m.install()
		body(m)
	})
}

func (m *machine) tool(name string) string { return node.Tools + "/talos-" + m.series + "/" + name }

func (m *machine) startCluster() {
	for _, program := range []string{node.Tools + "/talos-1.14/talosctl", node.Tools + "/talos-1.14/crane", kube.Bin + "kubectl", kube.Bin + "helm", source + "/guest/docker"} {
		m.Link(program, "/usr/local/bin/"+path.Base(program))
	}
	for _, address := range []string{gateway, kube.ServiceAddress} {
		m.Command("busybox", "ip", "address", "add", address, "dev", "lo").OK()
	}
	m.talosctl("gen", "secrets").OK()
	m.talosctl("gen", "config", "test", "https://"+gateway+":6443", "--with-secrets=secrets.yaml", "--talos-version="+m.version,
		"--kubernetes-version="+kubernetesVersion, "--output-types=worker,talosconfig", "--with-docs=false", "--with-examples=false",
		"--config-patch=@"+source+"/guest/machine.yaml", "--config-patch=@"+source+"/guest/machine-"+m.series+".yaml").OK()
	m.Must(os.Setenv("TALOSCONFIG", home+"/talosconfig"))
	m.talosctl("config", "endpoint", nodeAddress).OK()
	m.talosctl("config", "node", nodeAddress).OK()

	talosCA, ca := readAuthority(m.Node, "os"), readAuthority(m.Node, "k8s")
	talosCA.serve(gateway+":50001", http.HandlerFunc(talosCA.trustd))
	m.startRegistry(ca)
	pair := ca.issue()
	m.Cluster = kube.Start(m.Node, []string{
		"--advertise-address=" + gateway, "--client-ca-file=" + ca.path + ".crt", "--tls-cert-file=" + pair, "--tls-private-key-file=" + pair,
		"--kubelet-client-certificate=" + pair, "--kubelet-client-key=" + pair, "--kubelet-preferred-address-types=InternalIP",
		"--admission-control-config-file=" + source + "/guest/admission.yaml",
	}, []string{"--root-ca-file=" + ca.path + ".crt", "--cluster-signing-cert-file=" + ca.path + ".crt", "--cluster-signing-key-file=" + ca.path + ".key"})
	// Talos's control plane would allow this.
	m.Kubectl("create", "role", "endpoints", "--verb=get,list,watch", "--resource=endpointslices").OK()
	m.Kubectl("create", "rolebinding", "endpoints", "--role=endpoints", "--group=system:nodes").OK()
}

// stockDisk has the imager make what Talos's Image Factory would.
const stockDisk = `docker run --rm -i -v "$PWD/out:/out" ghcr.io/siderolabs/imager:$TALOS - <<END
{arch: amd64, platform: metal, customization: {extraKernelArgs: ["%s"]},
  input: {systemExtensions: [{imageRef: "$NVIDIA_MODULES"}, {imageRef: "$NVIDIA_TOOLKIT"}]},
  output: {kind: image, outFormat: raw, imageOptions: {diskSize: 10737418240, diskFormat: raw, bootloader: sd-boot}}}
END`

func (m *machine) install() {
	m.shell(fmt.Sprintf(stockDisk, strings.Join(kernelArguments, `", "`))).OK()
	m.Copy("/usr/share/OVMF/OVMF_VARS_4M.fd", "/var/efi-variables")
	m.powerOn()
	m.qemu.Await("maintenance")
	m.Eventually("Talos to take its config", func() bool {
		return m.talosctl("apply-config", "--insecure", "--nodes", nodeAddress, "--file=worker.yaml").Code == 0
	})
	m.AwaitNode()
}

func (m *machine) powerOn() {
	// A newer CPU has instructions that are slow to emulate.
	m.qemu = m.Spawn("qemu-system-x86_64", strings.Fields(`-nodefaults -display none -serial stdio -accel tcg -machine q35 -cpu Nehalem -smp 1 -m 4G
		-drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd -drive if=pflash,format=raw,file=/var/efi-variables
		-drive if=none,id=disk,format=raw,cache=unsafe,file=out/metal-amd64.raw -device virtio-blk-pci,drive=disk -device virtio-rng-pci
		-netdev tap,id=tap,downscript=no,script=`+source+`/guest/tap-up -device virtio-net-pci,netdev=tap,romfile=
		-device pxb-pcie,id=gpus,bus_nr=0xee,bus=pcie.0
		-device pcie-root-port,id=gpu1,bus=gpus,chassis=1 -device secondary-vga,bus=gpu1
		-device pcie-root-port,id=gpu0,bus=gpus,chassis=2 -device secondary-vga,bus=gpu0`)...)
}

func (m *machine) talosctl(args ...string) node.Result { return m.Command("talosctl", args...) }

// step is a case. Each goes on from where the one before has left the node, so none runs after a failure.
func (m *machine) step(name string, body func()) {
	m.Helper()
	start := time.Now()
	m.Logf("--> %s", name)
	body()
	m.Logf("    took %s", time.Since(start).Round(time.Second))
}

func (m *machine) logIfFailed() {
	if !m.t.Failed() || m.qemu == nil {
		return
	}
	console := m.qemu.Log()
	m.Logf("the console ends with:\n%s", console[max(0, len(console)-8000):])
	m.Logf("%s", m.Kubectl("get", "pods,events", "--all-namespaces").Output)
	m.Logf("%s", m.talosctl("logs", "cri", "--tail=30").Output)
	m.LogPods(kube.InOperator)
	m.LogPods(inChart)
}
