//go:build node

// Package e2e tests the plugin on real containerd. Tests named TestCore run on
// every supported version of it, and on CRI-O.
package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"nri-nvidia-driver/test/node"
)

const (
	mounted = "/usr/lib/nri-nvidia-driver"
	libDir  = mounted + "/lib64"
	// noDriver succeeds only in a container that got nothing.
	noDriver = "! command -v nvidia-smi && test ! -e " + mounted
)

var gpu0, gpu1 = node.UUID(0), node.UUID(1)

func TestCoreValidatorRunsNvidiaSMI(t *testing.T) {
	for _, host := range []*node.Host{node.Talos112, node.Talos113} {
		t.Run(host.Name, func(t *testing.T) {
			node.Test(t, node.Config{Host: host}, func(n *node.Node) {
				validator := node.Container{Command: []string{"nvidia-smi"}, Privileged: true}
				n.Run(validator).Fails("executable file not found in $PATH")
				n.Run(validator.WithEnv("NVIDIA_VISIBLE_DEVICES=all")).OK(node.Version, gpu0, gpu1)
				validator.Annotation = "management.nvidia.com/gpu=all"
				n.Run(validator).OK(gpu0, gpu1)
				n.Plugin.Await("outcome=served pod=pod")
				n.Plugin.Await("reason=annotation")
			})
		})
	}
}

func TestCoreWorkloadGetsItsGPUAndNoOther(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		const script = "nvidia-smi; cuda-check; probe open /dev/nvidiactl /dev/nvidia-uvm /dev/nvidia-uvm-tools /dev/nvidia1"
		want := []string{gpu0, "CUDA works on 1 GPUs", "nvidiactl granted", "nvidia-uvm granted", "nvidia-uvm-tools granted", "nvidia1 absent"}
		n.Run(node.Workload(script + "; mknod /dev/nvidia1 c 195 1; probe open /dev/nvidia1; nvidia-smi").WithEnv("NVIDIA_VISIBLE_DEVICES=all")).
			OK(want...).Has("nvidia1 denied").Lacks(gpu1)

		restricted := node.Workload(script + "; ! touch /file")
		restricted.User, restricted.ReadOnlyRoot = 1000, true
		n.Run(restricted).OK(want...).Lacks(gpu1)
	})
}

func TestCoreOnlyAGrantGivesAGPU(t *testing.T) {
	node.Test(t, node.Config{Flags: []string{"--trusted-namespace", "gpu-operator"}}, func(n *node.Node) {
		asking := "/var/run/nvidia-container-devices/" + gpu1
		n.Run(node.Container{Script: "nvidia-smi", Mounts: map[string]string{asking: "/dev/null"}}).OK(gpu1).Lacks(gpu0)

		n.Mkdir("/var/lib/emptydir")
		byVariable := node.Container{Env: []string{"NVIDIA_VISIBLE_DEVICES=" + gpu1}}
		byAnnotation := node.Container{Annotation: "nvidia.com/gpu=" + gpu1}
		byOtherMount := node.Container{Mounts: map[string]string{asking: "/var/lib/emptydir"}}
		for _, tenant := range []node.Container{byVariable, byAnnotation, byOtherMount} {
			tenant.Script = noDriver + " && test ! -e /dev/nvidiactl && test ! -e /dev/nvidia1"
			n.Run(tenant).OK()
		}
		for _, trusted := range []node.Container{byVariable, byAnnotation} {
			trusted.Namespace, trusted.Script = "gpu-operator", "nvidia-smi"
			n.Run(trusted).OK(gpu1).Lacks(gpu0)
		}
		byOtherMount.Namespace, byOtherMount.Script = "gpu-operator", noDriver
		n.Run(byOtherMount).OK()

		underNVIDIARuntime := node.Validator(noDriver)
		underNVIDIARuntime.Handler = "nvidia"
		n.Run(underNVIDIARuntime).OK()
	})
}

func TestCoreOrdinaryContainerIsUnchanged(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		request := n.Request(node.Container{Script: "true", Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}})
		spec := func() string {
			id, err := n.Launch(request)
			n.Must(err)
			defer n.Remove(id)
			n.Wait(id).OK()
			spec := n.Spec(id)
			if node.OnCRIO() {
				// These have the time and a layer's name, and its order of mounts is by chance.
				spec.Annotations, spec.Root.Path = nil, ""
				slices.SortFunc(spec.Mounts, func(a, b specs.Mount) int { return strings.Compare(a.Destination, b.Destination) })
			}
			text, err := json.Marshal(spec)
			n.Must(err)
			return strings.ReplaceAll(string(text), id, "ID")
		}
		without := spec()
		plugin := n.StartPlugin()
		if with := spec(); with != without {
			t.Errorf("the spec changed from\n%s\nto\n%s", without, with)
		}
		plugin.Await("reason=not-entitled")
	})
}

func TestCoreLoaderFindsTheDriverBesideTheImagesLibraries(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		before := n.Run(node.Container{Script: "ldconfig -p | grep '=>'"}).OK("libdcgm.so.4")
		n.Run(node.Workload(`test -z "$LD_LIBRARY_PATH"; probe load libcuda.so.1 libGLX_nvidia.so.0 libdcgm.so.4; ldconfig -p; ls `+libDir)).
			OK(strings.Split(before.Output, "\n")...).
			Has("libcuda.so.1 => "+libDir+"/libcuda.so."+node.Version, ") => "+libDir+"/libnvidia-ml.so.1").
			Lacks("libc.so.7", "libEGL.so", "libOpenCL", "libnvidia-container")
	})
}

func TestCoreNoContainerCanWriteTheDriver(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		script := `nvidia-smi; for file in $(find ` + mounted + ` -type f) ` + libDir + `/new; do if touch $file 2>/dev/null; then echo wrote $file; fi; done`
		n.Run(node.Validator(script)).OK().Lacks("wrote")
		n.Run(node.Workload(script)).OK().Lacks("wrote")
	})
}

func TestCoreCDISpecsWorkWithNRIOff(t *testing.T) {
	node.Test(t, node.Config{NRIOff: true}, func(n *node.Node) {
		n.Plugin.Await("serving driver")
		n.Plugin.Await("cannot connect to the NRI socket")
		awaitCDI(n, "nvidia.com/gpu="+gpu0).OK(gpu0, "CUDA works").Lacks(gpu1)
		awaitCDI(n, "nvidia.com/gpu=0").OK(gpu1).Lacks(gpu0)
		awaitCDI(n, "nvidia.com/gpu=all").OK(gpu0, gpu1)
		awaitCDI(n, "management.nvidia.com/gpu=all").OK(gpu0, gpu1)
	})
}

func TestCoreCDIDeviceIsNotInjectedTwice(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		awaitCDI(n, "nvidia.com/gpu=all").OK()
		id := n.Background(node.Container{CDIDevices: []string{"nvidia.com/gpu=0"}})
		if hooks := n.Spec(id).Hooks.CreateContainer; len(hooks) != 1 {
			t.Errorf("hooks: %v", hooks)
		}
		n.Plugin.Await("reason=has-driver")
	})
}

// awaitCDI runs a container with a CDI device, once containerd has read the spec.
func awaitCDI(n *node.Node, device string) node.Result {
	n.Helper()
	return n.RunOnceResolved(node.Container{Script: "nvidia-smi; cuda-check", CDIDevices: []string{device}})
}

func TestCoreUnusableDriverFailsOnlyGrantedContainers(t *testing.T) {
	mismatch := func(n *node.Node) {
		node.Talos113.Install(n, node.NewerVersion)
		n.Kernel.Load(node.Version)
	}
	node.Test(t, node.Config{NoDriver: true, Prepare: mismatch}, func(n *node.Node) {
		n.Run(node.Workload("true")).Fails("cannot serve this GPU container", "module is version "+node.Version, node.NewerVersion+" in /usr/local/lib", "reboot the node")
		n.Run(node.Validator(noDriver)).OK()
		n.Run(node.Container{Script: "true"}).OK()
		if files, _ := os.ReadDir("/run/cdi"); len(files) > 0 {
			t.Errorf("specs of an unusable driver: %v", files)
		}
	})
}

func TestCoreReconnectsAndEndsCleanly(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Containerd.Stop(syscall.SIGTERM)
		n.Must(os.RemoveAll("/run/nri"))
		plugin := n.Spawn(node.Binary)
		plugin.Await("cannot connect to the NRI socket")
		for restart := range 2 {
			n.StartContainerd()
			plugin.AwaitCount("connected to the runtime", restart+1)
			n.Run(node.Workload("nvidia-smi")).OK(gpu0)
			n.Containerd.Stop(syscall.SIGKILL)
		}
		if code := plugin.Stop(syscall.SIGTERM); code != 0 {
			t.Errorf("exit code %d after SIGTERM", code)
		}
	})
}
