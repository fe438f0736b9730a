//go:build node

package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

// difference explains the facts that match a pattern.
type difference struct{ pattern, reason string }

// allocator is a way for a workload to come by a GPU.
type allocator struct {
	name string
	// start is run first, if the way needs a program that is not yet running.
	start func()
	// These are parts of the pod, in YAML.
	metadata, spec, container string
	differences               []difference
}

var (
	ofSpecs    = []difference{{`^file /usr/lib64/`, "NVIDIA's spec mounts the libraries there too"}}
	ofRequests = difference{`^file /run/nvidia-container-devices/`, "the device plugin names devices there for NVIDIA's runtime"}
)

// untidyDriver adds what a real driver has, and NVIDIA's specs leave out or put where this image does not look.
func untidyDriver(n *node.Node) {
	lib := node.Talos113.Lib
	filler := n.Read(node.Tools + "/roots/build/filler")
	n.Write(lib+"/libnvidia-api.so.1", strings.Replace(filler, "libfill000.so.1\x00\x00\x00\x00", "libnvidia-api.so.1\x00", 1))
	for _, module := range []string{"drivers/nvidia_drv.so", "extensions/libglxserver_nvidia.so." + node.Version} {
		n.Write(lib+"/xorg/modules/"+module, filler)
	}
	for _, file := range []string{
		lib + "/nvidia/wine/nvngx.dll", "/usr/local/share/nvidia/nvoptix.bin", "/usr/local/share/nvidia/nvidia-application-profiles-" + node.Version + "-rc",
	} {
		n.Write(file, path.Base(file))
	}
	n.Copy(node.DriverFile(node.Version, "nvidia-cuda-mps-control"), node.Talos113.Bin+"/nvidia-cuda-mps-control")
	for minor := range 2 {
		n.Link("../"+path.Base(n.Kernel.AddDRM(minor)), "/dev/dri/by-path/pci-"+node.BusID(minor)+"-render")
		n.Link(fmt.Sprint("../card", minor), "/dev/dri/by-path/pci-"+node.BusID(minor)+"-card")
	}
	n.Kernel.Modeset = true
	n.Kernel.Register()
	runDaemons(n)
}

// survey prints a line "FACT: VALUE" for all that a program can use. %s is the names of the driver's libraries.
const survey = `
find -L $(find / -path /proc -prune -o -path /sys -prune -o -path /etc/hosts -o ! -type d -print) -maxdepth 0 -printf 'file %%p: %%y%%s\n' 2>/dev/null || true
ldconfig -p | sed -n 's/^\t\([^ ]*\) .*/cached \1: yes/p'
load() { for name in %s; do echo "library $name$1: $(probe load $name | sed 's,.*=> .*/,,')"; done; }
load
(export LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64; load " on a CUDA image's path")
for file in $(find /etc /usr/share -name '*nvidia*.json' -o -name '*.icd' -o -name '*-container.conf'); do echo "content $file:" $(cat $file); done
for daemon in persistenced fabricmanager; do
	socket=/var/run/nvidia-$daemon/socket
	echo "socket $daemon: $(probe connect $socket 2>&1 && echo connects), $(touch -c $socket 2>/dev/null || echo read-only)"
done
probe open $(find /dev -type c -path '/dev/nvidia*' -o -type c -path '/dev/dri/*') | sed 's/\(.*\) /node \1: /'
echo "program nvidia-smi:" $(nvidia-smi 2>&1)
echo "program cuda-check:" $(cuda-check 2>&1 | sed 's,/.*/,,')
ldconfig 2>/dev/null; load " after ldconfig"`

// surveyOf runs a workload from an allocator, and frees its GPU again.
func (c cluster) surveyOf(a allocator, image string) map[string]string {
	c.Helper()
	var names []string
	for _, file := range c.Glob("/run/nvidia/driver/usr/lib64/lib*") {
		names = append(names, path.Base(file))
	}
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, spec: {restartPolicy: Never, automountServiceAccountToken: false,
  hostname: workload, %s containers: [{name: main, image: %q, command: [sh, -ec, %q], %s}]}}`,
		a.name, a.metadata, a.spec, image, fmt.Sprintf(survey, strings.Join(names, " ")), a.container))
	facts := map[string]string{}
	for line := range strings.Lines(c.finish(a.name).Output) {
		fact, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		facts[fact] = cmp.Or(value, "?")
	}
	c.Kubectl("delete", "pod", a.name).OK()
	return facts
}

// requireSame allows nothing to be missing, whatever the reason, and each other difference only with one.
func requireSame(t *testing.T, a allocator, got, reference map[string]string) {
	for _, fact := range slices.Sorted(maps.Keys(reference)) {
		if got[fact] == "" {
			t.Errorf("%s lacks %s", a.name, fact)
		}
	}
	unused := slices.Clone(a.differences)
	for _, fact := range slices.Sorted(maps.Keys(got)) {
		explains := func(d difference) bool { return regexp.MustCompile(d.pattern).MatchString(fact) }
		if got[fact] == reference[fact] {
			continue
		}
		if unused = slices.DeleteFunc(unused, explains); !slices.ContainsFunc(a.differences, explains) {
			t.Errorf("%s: %s is %q, and not %q", a.name, fact, got[fact], reference[fact])
		}
	}
	for _, d := range unused {
		t.Errorf("%s: nothing matches %s any more, which was there as %s", a.name, d.pattern, d.reason)
	}
}

// requireWhole keeps the comparison from passing on a reference that has nothing.
func requireWhole(t *testing.T, reference map[string]string, gpu string) {
	const tree = "file /usr/lib/nri-nvidia-driver/"
	for fact, want := range map[string]string{
		"program nvidia-smi": gpu, "program cuda-check": "CUDA works on 1 GPUs", "node /dev/nvidia-modeset": "granted",
		"library libcuda.so.1": "libcuda.so." + node.Version, "library libnvidia-api.so.1": "libnvidia-api.so.1",
		"socket persistenced": "connects, read-only", "socket fabricmanager": "connects, read-only",
		"content /etc/vulkan/icd.d/nvidia_icd.json": "ICD", "file /usr/lib/xorg/modules/drivers/nvidia_drv.so": "f",
		tree + "lib64/nvidia/wine/nvngx.dll": "f", "file /usr/share/nvidia/nvoptix.bin": "f",
	} {
		if !strings.Contains(reference[fact], want) {
			t.Errorf("%s is %q, and lacks %q", fact, reference[fact], want)
		}
	}
}

const oneGPU = "resources: {limits: {nvidia.com/gpu: 1}}"

// hami is what its device plugin, a fork of NVIDIA's, adds under our values.
func (c cluster) hami() allocator {
	const dir = "/var/lib/hami/vgpu"
	// Its library needs one of the driver's, as this renamed one does.
	c.Write(dir+"/libvgpu.so", strings.Replace(c.Read(node.DriverFile(node.Version, "libEGL_nvidia.so.0")), "libEGL_nvidia", "libvgpu_stand", 1))
	c.Write(dir+"/ld.so.preload", dir+"/libvgpu.so\n")
	var volumes, mounts strings.Builder
	for i, mount := range []struct {
		host, inside string
		isFile       bool
	}{
		{dir + "/libvgpu.so", dir + "/libvgpu.so", true}, {dir + "/containers/main", dir, false},
		{"/tmp/vgpulock", "/tmp/vgpulock", false}, {dir + "/ld.so.preload", "/etc/ld.so.preload", true},
	} {
		if !mount.isFile {
			c.Mkdir(mount.host)
		}
		fmt.Fprintf(&volumes, "{name: v%d, hostPath: {path: %s}},", i, mount.host)
		fmt.Fprintf(&mounts, "{name: v%d, mountPath: %s, readOnly: %t},", i, mount.inside, mount.isFile)
	}
	return allocator{name: "hami", spec: "volumes: [" + volumes.String() + "],", container: oneGPU + ", volumeMounts: [" + mounts.String() + `],
  env: [{name: CUDA_DEVICE_MEMORY_LIMIT_0, value: 1024m}, {name: CUDA_DEVICE_SM_LIMIT, value: "50"},
    {name: CUDA_DEVICE_MEMORY_SHARED_CACHE, value: ` + dir + `/main.cache}]`,
		differences: []difference{{`^file /etc/ld.so.preload$|/libvgpu.so$`, "it has its library preloaded, to enforce limits"}},
	}
}

// kai names a GPU that a pod of its own has reserved, and asks the kubelet for none.
func kai(name, variable, annotation string) allocator {
	a := allocator{name: name, spec: "runtimeClassName: nvidia,", container: `env: [{name: GPU_PORTION, value: "0.5"}, {name: RUNAI_NUM_OF_GPUS, value: "0.5"}`}
	if variable != "" {
		a.differences = []difference{{`^file /usr/lib/nri-nvidia-driver.d/`, "a container that asks only by the variable has links to the sockets there"}}
		a.container += ", {name: NVIDIA_VISIBLE_DEVICES, value: " + variable + "}"
	}
	if a.container += "]"; annotation != "" {
		a.metadata = "annotations: {nvidia.cdi.k8s.io/container.main: " + annotation + "}"
	}
	return a
}

// The device plugin and the DRA driver are real. HAMi and KAI cannot be built here, so pods have the shape that they give.
func TestWorkloadGetsTheSameFromEachAllocator(t *testing.T) {
	test(t, node.Config{Prepare: untidyDriver, KernelInContainers: true, Needs: []string{"dra-driver", "toolkit"}}, func(c cluster) {
		c.Install("--set=runtimeClass.create=true,sharedGPUNamespaces={default}")
		// As in NVIDIA's images, the variable asks for every GPU, and /var/run is a link.
		config := node.TestImage
		config.Env = append([]string{"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=all"}, config.Env...)
		c.Mkdir("/var/lib/links/run")
		c.Link("/run", "/var/lib/links/var/run")
		c.ImportAs(cudaImage, config, node.Tools+"/roots/image", "/var/lib/links")

		// With one GPU held, the kubelet always picks the other.
		c.startDevicePlugin("envvar")
		c.start(pod{name: "holder", gpus: 1, script: "nvidia-smi; sleep infinity"})
		gpu := map[string]string{gpu0: gpu1, gpu1: gpu0}[c.requireOne("GPU-", c.Await("GPU-", "logs", "holder"))]
		reference := c.surveyOf(allocator{name: "envvar", container: oneGPU}, cudaImage)
		requireWhole(t, reference, gpu)

		strategy := func(name string, differences ...difference) allocator {
			return allocator{name: name, container: oneGPU, differences: append(slices.Clone(differences), ofRequests), start: func() {
				c.Kubectl("delete", "pod", "device-plugin").OK()
				c.AwaitResource("gpu", 0)
				c.startDevicePlugin(name)
			}}
		}
		dra := allocator{name: "dra", spec: "resourceClaims: [{name: gpu, resourceClaimName: gpu}],", container: "resources: {claims: [{name: gpu}]}", start: func() {
			c.installDRADriver()
			c.awaitResourceSlices()
			c.Apply(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: gpu}, spec: {devices: {requests: [{name: gpu, exactly: {
  deviceClassName: gpu.nvidia.com, selectors: [{cel: {expression: "device.attributes['gpu.nvidia.com'].uuid == '` + gpu + `'"}}]}}]}}}`)
		}}
		dra.differences = ofSpecs
		qualified := "k8s.device-plugin.nvidia.com/gpu=" + gpu
		for _, a := range []allocator{
			c.hami(), kai("kai-variable", gpu, ""), kai("kai-annotation", "", qualified),
			strategy("volume-mounts"), strategy("cdi-annotations", ofSpecs...), strategy("cdi-cri", ofSpecs...),
			kai("kai-cdi-variable", qualified, ""), dra,
		} {
			if a.start != nil {
				a.start()
			}
			requireSame(t, a, c.surveyOf(a, cudaImage), reference)
		}
	})
}
