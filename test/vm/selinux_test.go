//go:build node

package vm

import (
	"encoding/json"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/doctor"
	"nri-nvidia-driver/test/node"
)

const (
	sharedType       = ":container_ro_file_t:"
	allowed          = "enforcing, and container_t may use the driver's files"
	loadCUDA, noCUDA = "probe load libcuda.so.1", "libcuda.so.1: cannot open shared object file"
	// NVML is slow here, and has no bearing on labels.
)

func labelOf(n *node.Node, files ...string) node.Result {
	n.Helper()
	return n.Command("stat", append([]string{"--format=%C"}, files...)...).OK()
}

// diagnose requires one finding about SELinux, with a status and some texts, and returns its fix.
func diagnose(n *node.Node, status doctor.Status, texts ...string) string {
	n.Helper()
	var report doctor.Report
	n.Must(json.NewDecoder(strings.NewReader(n.Command(node.Binary, "doctor", noNVML, "--output=json").Output)).Decode(&report))
	found := slices.DeleteFunc(report.Checks, func(check doctor.Check) bool { return check.Name != "selinux" })
	for _, text := range texts {
		if len(found) != 1 || found[0].Status != status || !strings.Contains(found[0].Detail, text) {
			n.Fatalf("want %s with %q, got %+v", status, text, found)
		}
	}
	return found[0].Fix
}

// enforce gives the driver and the images their usual labels, and has containerd label containers.
func enforce(n *node.Node) {
	const config, section = "/var/lib/containerd.toml", "[plugins.\"io.containerd.grpc.v1.cri\"]\n"
	n.Command("getenforce").OK("Enforcing")
	n.Change(func() { n.Command("restorecon", "-RF", "/usr/local", "/var/lib/containerd").OK() })
	n.Write(config, strings.Replace(n.Read(config), section, section+"  enable_selinux = true\n", 1))
	restartContainerd(n)
}

func restartContainerd(n *node.Node) {
	n.Command("systemctl", "restart", "containerd").OK()
	n.StartContainerd()
}

func TestSELinuxDeniesAMislabelledDriverFileUntilDoctorsFix(t *testing.T) {
	TestWithSELinux(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		// An earlier case may have left it running with another config.
		restartContainerd(n)
		diagnose(n, doctor.OK, "the runtime does not confine containers")
		enforce(n)
		cuda, openCL := "/usr/local/lib/libcuda.so."+version(n), "/usr/local/lib/libnvidia-opencl.so."+version(n)
		n.Change(func() {
			// As if they had been installed under /var/lib, and under another policy.
			n.Command("chcon", "--type=var_lib_t", cuda).OK()
			n.Must(unix.Setxattr(openCL, "security.selinux", []byte("system_u:object_r:foreign_t:s0"), 0))
		})
		diagnose(n, doctor.Fail, cuda, ":var_lib_t:", "1 more")

		n.Plugin = n.StartPlugin(noNVML)
		id := n.Background(node.Workload(""))
		n.Exec(id, "cat /proc/self/attr/current; probe answer /dev/nvidia0; nvidia-smi").Fails(":container_t:s0:c", reached, noGPU)
		n.Exec(id, loadCUDA+" libnvidia-opencl.so.1").Fails(noCUDA, "libnvidia-opencl.so.1: cannot open")
		n.Command("setenforce", "0").OK()
		diagnose(n, doctor.OK, "would deny container_t", cuda)
		n.Command("setenforce", "1").OK()

		_, command, _ := strings.Cut(diagnose(n, doctor.Fail, "denies container_t", cuda, ":var_lib_t:", "1 more"), "\n")
		n.Change(func() { n.Command("sh", "-ec", command).OK() })
		n.Exec(id, loadCUDA+" libnvidia-opencl.so.1").OK(path.Base(cuda), path.Base(openCL))
		restricted := node.Workload(loadCUDA)
		restricted.User, restricted.ReadOnlyRoot, restricted.NoNewPrivileges, restricted.DropCapabilities = 1000, true, true, true
		n.Run(restricted).OK(path.Base(cuda))
		// As in the chart's pod.
		n.Run(node.Container{
			Command:    []string{"/host" + node.Binary, "doctor", noNVML, "--host-root=/host"},
			Privileged: true, Mounts: map[string]string{"/host": "/"}, ReadOnlyMounts: true, Propagation: node.HostToContainer,
		}).Has(allowed)
	})
}

func TestSELinuxDeniesAnUnlabelledTreeUntilThePluginReplacesIt(t *testing.T) {
	TestWithSELinux(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		enforce(n)
		// The label would lock this domain out, so it publishes with none.
		n.Command("runcon", "--type=barred_t", node.Binary, "cdi", "generate", noNVML).OK()
		usr := n.Glob(node.StateDir + "/generations/*/usr")[0]
		labelOf(n, usr).Lacks(sharedType)
		bySpec := node.Container{Script: loadCUDA, CDIDevices: []string{"nvidia.com/gpu=0"}}
		n.RunOnceResolved(bySpec).Fails(noCUDA)
		diagnose(n, doctor.Fail, usr, ":tmpfs_t:")

		n.Plugin = n.StartPlugin(noNVML)
		n.Run(node.Workload(loadCUDA)).OK("libcuda.so." + version(n))
		n.Eventually("the new spec", func() bool { return n.Run(bySpec).Code == 0 })
		diagnose(n, doctor.OK, allowed)
		labelOf(n, node.StateDir).Has(sharedType)
		labelOf(n, "/usr/local/lib/libcuda.so."+version(n), "/usr/local/bin/nvidia-smi").Has(":lib_t:", ":bin_t:")

		const contexts = "/usr/share/containers/selinux/contexts"
		n.Change(func() { n.Write(contexts, "process = system_u:system_r:foreign_t:s0") })
		diagnose(n, doctor.Warn, "is expected to deny", "the policy has no label system_u:system_r:foreign_t:s0")
		n.Change(func() { n.Must(os.RemoveAll("/usr/share/containers")) })
	})
}
