package inject

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/roottest"
)

const ourTree = "/run/state/generations/1/usr"

var (
	policy = Policy{
		TrustedNamespaces: []string{"trusted"}, AllowedClasses: []discover.Class{discover.ClassGDRCopy},
		SharedGPUNamespaces: []string{"shared", "lab-*", "trusted"}, RuntimeClassNamespaces: []string{"moved"}, ServedHandlers: []string{"nvidia-plain"},
	}
	serving  = snapshotOf(3)
	unusable = Snapshot{Err: errors.New("cause; fix")}
)

// snapshotOf describes GPUs named GPU-N, of which number 2 is in MIG mode.
func snapshotOf(gpus int) Snapshot {
	node := func(name string, major, minor int) discover.Node {
		return discover.Node{Path: "/dev/" + name, Major: uint32(major), Minor: uint32(minor)}
	}
	driver := &discover.Driver{
		Install: discover.Install{Root: "/gke"},
		Shares:  []discover.Share{{Source: "/run/daemon", Destination: "/run/daemon"}},
		Module: discover.Module{Version: "550.120", CUDAVersion: "12.4", UVM: true, Control: []discover.Node{node("ctl", 195, 255)}, Classes: map[discover.Class][]discover.Node{
			discover.ClassIMEX: {node("channel0", 240, 0)}, discover.ClassGDRCopy: {node("gdrdrv", 241, 0)},
			discover.ClassMIGConfig: {node("config", 236, 1)}, discover.ClassNVSwitch: {node("switch", 242, 0)},
		}},
	}
	for i := range gpus {
		driver.GPUs = append(driver.GPUs, discover.GPU{
			Index: i, UUID: fmt.Sprint("GPU-", i), BusID: fmt.Sprint("0000:0", i, ":00.0"), Brand: "tesla", Arch: "8.0",
			Node: node(fmt.Sprint("gpu", i), 195, i), DRM: []discover.Node{node(fmt.Sprint("drm", i), 226, i)},
		})
	}
	driver.GPUs[2].MIGMode = true
	driver.GPUs[2].MIG = []discover.MIGDevice{{UUID: "MIG-a", Capabilities: [2]discover.Node{node("gi", 236, 10), node("ci", 236, 11)}}}
	return Snapshot{Catalog: cdi.Describe(driver, ourTree, "/hook")}
}

// build makes a container from words: "privileged", "in:NAMESPACE", "handler:NAME", "overhead:BYTES", "holds:MINOR",
// "cdi:NAME", "allotted", "annotation:VALUE", "mount:SOURCE>DESTINATION", "hook:ARG,ARG", "sees:DEVICES" or "env:NAME=VALUE".
func build(words ...string) (*api.PodSandbox, *api.Container) {
	pod := &api.PodSandbox{Namespace: "tenant", Annotations: map[string]string{annotationPrefix + "other": "all"}}
	c := &api.Container{Name: "main", Linux: &api.LinuxContainer{Resources: &api.LinuxResources{Devices: []*api.LinuxDeviceCgroup{{Access: "rwm"}}}}}
	for _, word := range words {
		switch kind, value, _ := strings.Cut(word, ":"); kind {
		case "privileged":
			c.Linux.Resources.Devices[0].Allow = true
		case "in":
			pod.Namespace = value
		case "handler":
			pod.RuntimeHandler = value
		case "overhead":
			bytes, _ := strconv.ParseInt(value, 10, 64)
			pod.Linux = &api.LinuxPodSandbox{PodOverhead: &api.LinuxResources{Cpu: &api.LinuxCPU{Shares: api.UInt64(2)}, Memory: &api.LinuxMemory{Limit: api.Int64(bytes)}}}
		case "holds":
			c.Linux.Devices = append(c.Linux.Devices, &api.LinuxDevice{Path: "/dev/gpu" + value, Type: "c", Major: 195, Minor: int64(value[0] - '0'), FileMode: &api.OptionalFileMode{Value: 0o666}})
		case "cdi":
			c.CDIDevices = append(c.CDIDevices, &api.CDIDevice{Name: value})
		case "allotted":
			c.Annotations = map[string]string{cdi.AllottedAnnotation + "gpu": "any"}
		case "annotation":
			pod.Annotations[annotationPrefix+"main"] = value
		case "mount":
			source, destination, _ := strings.Cut(value, ">")
			c.Mounts = append(c.Mounts, &api.Mount{Source: source, Destination: destination})
		case "hook":
			c.Hooks = &api.Hooks{CreateContainer: []*api.Hook{{Path: "/any", Args: append([]string{layout.HookName}, strings.Split(value, ",")...)}}}
		case "sees":
			c.Env = append(c.Env, VisibleDevices+"="+value)
		case "env":
			c.Env = append(c.Env, value)
		}
	}
	return pod, c
}

func decide(snapshot Snapshot, words ...string) Decision {
	pod, container := build(words...)
	return Decide(policy, snapshot, pod, container)
}

func added(d Decision) (names []string) {
	for _, device := range d.Adjustment.GetLinux().GetDevices() {
		names = append(names, strings.TrimPrefix(device.GetPath(), "/dev/"))
	}
	return names
}

func TestWhoGetsWhat(t *testing.T) {
	const granting = "mount:/dev/null>" + deviceMountDir + "/"
	for _, c := range []struct {
		container string
		reason    Reason
		devices   string
		// firm is whether an unusable driver fails it.
		firm bool
	}{
		{"holds:0 hook:install,--tree," + ourTree, ReasonHasDriver, "", false},
		{"holds:0 mount:/x>/usr/lib64/libcuda.so.550.120 hook:update-ldcache", ReasonHasDriver, "", false},
		{"holds:0 mount:/x>/usr/lib64/libcuda.so.1 hook:other", ReasonDeviceNode, "ctl drm0", true},
		{"holds:0 hook:update-ldcache", ReasonDeviceNode, "ctl drm0", true},
		{"privileged sees:all cdi:k8s.gpu.nvidia.com/gpu=x", ReasonHasDriver, "", false},
		{"holds:0 cdi:example.com/gpu=x", ReasonDeviceNode, "ctl drm0", true},
		{"holds:0 handler:kata-qemu", ReasonRuntimeHandler, "", false},
		{"holds:0 handler:nvidia-plain", ReasonDeviceNode, "ctl drm0", true},
		{"holds:0 handler:nvidia", ReasonRuntimeHandler, "", false},
		{"holds:0 handler:nvidia-plain2", ReasonRuntimeHandler, "", false},
		{"sees:all handler:nvidia-plain", ReasonNotEntitled, "", false},
		{"holds:0 sees:void mount:/gke>/usr/local/nvidia", ReasonDriverRootMount, "ctl drm0", false},
		{"holds:0 sees:void mount:/emptydir>/usr/local/nvidia", ReasonVoid, "", false},
		{"mount:/gke>/usr/local/nvidia", ReasonNoRequest, "", false},
		{"privileged sees:void annotation:management.nvidia.com/gpu=all", ReasonAnnotation, "ctl gpu0 drm0 gpu1 drm1 gpu2 gi ci config switch channel0", true},
		{"in:trusted annotation:nvidia.com/gpu=1,nvidia.com/imex-channel=0", ReasonAnnotation, "ctl gpu1 drm1 channel0", true},
		{"annotation:nvidia.com/gpu=all", ReasonNotEntitled, "", false},
		{"holds:0 annotation:nvidia.com/gpu=all", ReasonDeviceNode, "ctl drm0", true},
		{"holds:0 sees:all sees:0,void", ReasonVoid, "", false},
		{"privileged holds:0 holds:0 holds:1 sees:gpu-0", ReasonPrivileged, "ctl drm0", true},
		{"privileged annotation:nvidia.com/gpu=none", ReasonAnnotation, "ctl", false},
		{"privileged holds:0 holds:1 sees:void sees:gpu-1", ReasonPrivileged, "ctl drm1", false},
		{"privileged sees:0,none,all", ReasonPrivileged, "ctl", false},
		{"privileged holds:0", ReasonNoRequest, "", false},
		{"privileged sees:", ReasonNoRequest, "", false},
		{"holds:0 sees:all in:trusted", ReasonDeviceNode, "ctl drm0", true},
		{"holds:2", ReasonDeviceNode, "ctl", true},
		{"holds:0 env:NVIDIA_GDRCOPY=enabled env:NVIDIA_NVSWITCH=enabled env:NVIDIA_IMEX_CHANNELS=0", ReasonDeviceNode, "ctl drm0 gdrdrv", true},
		{"privileged sees:" + deviceMountDir + " " + granting + "GPU-1", ReasonDeviceMount, "ctl gpu1 drm1", true},
		{granting + "MIG-a " + granting + "imex/0", ReasonDeviceMount, "ctl gpu2 gi ci channel0", true},
		{granting + "cdi/nvidia.com/gpu/0", ReasonDeviceMount, "ctl gpu0 drm0", true},
		{granting + "imex/0 env:NVIDIA_GDRCOPY=enabled", ReasonDeviceMount, "ctl channel0", true},
		{granting + "all", ReasonNoRequest, "", false},
		{granting + "../0", ReasonNoRequest, "", false},
		{"mount:/emptydir>" + deviceMountDir + "/0", ReasonNoRequest, "", false},
		{"in:trusted sees:2:0,nvidia.com/nvswitch=all", ReasonTrustedNamespace, "ctl gpu2 gi ci switch", false},
		{"in:shared sees:all", ReasonSharedNamespace, "ctl gpu0 drm0 gpu1 drm1 gpu2 gi ci", false},
		{"in:lab-1 sees:Runtime.nvidia.com/gpu=GPU-1,MIG-a", ReasonSharedNamespace, "ctl gpu1 drm1 gpu2 gi ci", false},
		{"in:lab-1 sees:0000:01:00.0,2:0", ReasonSharedNamespace, "ctl gpu1 drm1 gpu2 gi ci", false},
		{"in:shared sees:0 env:NVIDIA_GDRCOPY=enabled env:NVIDIA_MIG_CONFIG_DEVICES=all", ReasonSharedNamespace, "ctl gpu0 drm0", false},
		{"in:shared sees:all holds:0 env:NVIDIA_GDRCOPY=enabled", ReasonDeviceNode, "ctl drm0 gdrdrv", true},
		{"in:shared sees:none", ReasonNoDevice, "", false},
		{"in:shared sees:management.nvidia.com/gpu=all", ReasonNotEntitled, "", false},
		{"in:shared sees:Management.nvidia.com/gpu=0", ReasonNotEntitled, "", false},
		{"in:shared sees:0,nvidia.com/gpu=imex/0", ReasonNotEntitled, "", false},
		{"in:shared annotation:k8s.device-plugin.nvidia.com/gpu=GPU-1", ReasonSharedNamespace, "ctl gpu1 drm1", true},
		{"in:shared sees:all annotation:k8s.device-plugin.nvidia.com/gpu=GPU-1 env:NVIDIA_GDRCOPY=enabled", ReasonSharedNamespace, "ctl gpu1 drm1", true},
		{"in:shared sees:void annotation:nvidia.com/gpu=0", ReasonSharedNamespace, "ctl gpu0 drm0", true},
		{"in:shared holds:0 annotation:nvidia.com/gpu=1", ReasonDeviceNode, "ctl drm0", true},
		{"in:shared annotation:management.nvidia.com/gpu=all", ReasonNotEntitled, "", false},
		{"in:moved sees:all", ReasonNotEntitled, "", false},
		{"in:moved sees:1 overhead:0 env:NVIDIA_GDRCOPY=enabled", ReasonRuntimeClass, "ctl gpu1 drm1", false},
		{"in:moved sees:1 handler:nvidia-plain", ReasonRuntimeClass, "ctl gpu1 drm1", false},
		{"in:moved sees:1 handler:nvidia", ReasonRuntimeHandler, "", false},
		{"in:moved sees:1 overhead:1048576", ReasonNotEntitled, "", false},
		{"in:moved sees:management.nvidia.com/gpu=all overhead:0", ReasonNotEntitled, "", false},
		{"in:moved overhead:0", ReasonNoRequest, "", false},
		{"sees:1 overhead:0", ReasonNotEntitled, "", false},
		{"in:shared", ReasonNoRequest, "", false},
		{"in:lab sees:all", ReasonNotEntitled, "", false},
		{"sees:all", ReasonNotEntitled, "", false},
		{"sees:all,none", ReasonNotEntitled, "", false},
		{"sees:0,None env:NVIDIA_GDRCOPY=enabled env:NVIDIA_REQUIRE_CUDA=cuda>=13", ReasonNoDevice, "", false},
	} {
		words := strings.Fields(c.container)
		d := decide(serving, words...)
		if got := strings.Join(added(d), " "); d.Reason != c.reason || got != c.devices || d.Err != nil || (d.Adjustment != nil) != (got != "" || c.reason == ReasonNoDevice) {
			t.Errorf("%s: got %s with %q and %v", c.container, d.Reason, got, d.Err)
		}
		if d = decide(unusable, words...); (d.Err != nil) != c.firm || d.Adjustment != nil || (c.firm && !errors.Is(d.Err, unusable.Err)) {
			t.Errorf("%s with an unusable driver: %+v", c.container, d)
		}
	}
}

func TestWrongRequestsAreRefusedOnlyForTheEntitled(t *testing.T) {
	for request, want := range map[string]string{
		"sees:7": `no device "7"`, "sees:example.com/gpu=0": "no device",
		"annotation:" + strings.Repeat("x", 1<<20): "no device",
	} {
		err := decide(serving, "privileged", request).Err
		if roottest.WantError(t, err, want); len(err.Error()) > 400 {
			t.Errorf("an error of %d bytes", len(err.Error()))
		}
		if d := decide(serving, request); d.Err != nil || d.Adjustment != nil {
			t.Errorf("a tenant got %+v", d)
		}
	}
	tooMany := strings.Repeat("0,", maxListItems+1)
	roottest.WantError(t, decide(serving, "privileged", "annotation:"+tooMany).Err, "limit of 4096")
	if d := decide(serving, "privileged", "sees:"+tooMany); d.Outcome() != OutcomeUnserved || !strings.Contains(d.Notes[0], "limit of 4096") {
		t.Errorf("with the variable alone: %+v", d)
	}
	roottest.WantError(t, decide(serving, "holds:7").Err, "no GPU of the loaded driver")
	roottest.WantError(t, decide(serving, "holds:0", "env:NVIDIA_REQUIRE_X="+strings.Repeat(" a", maxRequirementSize)).Err, "over the limit")
}

func TestWhatANodeLacksIsNeverHidden(t *testing.T) {
	changed := func(change func(*discover.Driver)) Snapshot {
		driver := snapshotOf(3).Catalog.Driver()
		change(driver)
		return Snapshot{Catalog: cdi.Describe(driver, ourTree, "/hook")}
	}
	faulty := func(count int) Snapshot {
		return changed(func(d *discover.Driver) {
			for i := range count {
				d.GPUs[i].Fault = "lost"
			}
		})
	}
	noUVM, unfound := changed(func(d *discover.Driver) { d.UVM = false }), serving
	unfound.CUDAErr = errors.New("unfound")
	for _, c := range []struct {
		snapshot        Snapshot
		container, want string
	}{
		{faulty(3), "in:shared sees:all", "unserved starting without a driver: this node has no GPU that works"},
		{faulty(3), "privileged annotation:management.nvidia.com/gpu=all", "failed"},
		{faulty(1), "in:shared sees:all", "served all leaves one out: GPU 0"},
		{faulty(1), "in:shared sees:0", "unserved starting without a driver: GPU 0"},
		{noUVM, "holds:0", "failed"},
		{noUVM, "holds:0 cdi:nvidia.com/gpu=0", "failed"},
		{noUVM, "holds:0 cdi:nvidia.com/gpu=0 handler:nvidia", "skipped"},
		{noUVM, "holds:0 hook:install,--tree,/usr,--optional", "skipped"},
		{noUVM, "privileged sees:all", "served CUDA cannot work"},
		{unfound, "holds:0", "failed"},
		{unfound, "privileged sees:all", "served unfound"},
		{noUVM, "privileged holds:0 holds:0 cdi:nvidia.com/gpu=0", "failed"},
		{serving, "in:shared sees:0 env:NVIDIA_GDRCOPY=enabled", "served device class gdrcopy is withheld, as a GPU that is shared"},
		{serving, "holds:0 env:NVIDIA_NVSWITCH=enabled", "served device class nvswitch is withheld"},
	} {
		d := decide(c.snapshot, strings.Fields(c.container)...)
		told := d.Shortfalls
		if d.Adjustment == nil {
			told = d.Notes
		}
		if got := fmt.Sprint(d.Outcome(), " ", strings.Join(told, ". ")); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.container, got, c.want)
		}
	}
}

func TestAnotherNodeOfTheSameGPUIsNoAllotment(t *testing.T) {
	pod, container := build("privileged", "sees:all", "holds:0", "holds:0")
	if container.Linux.Devices[1].Path = "/dev/gpus/first"; Decide(policy, serving, pod, container).Allotted {
		t.Error("it is allotted")
	}
}

func TestRequirements(t *testing.T) {
	const met, warned, refused = "met", "warned", "refused"
	for expression, want := range map[string]string{
		"cuda>=12.4": met, "cuda=12.4.0": met, "cuda<=12.4": met, "driver>550.90": met, "": met, "unknown=1": met, "cuda>=soon": met,
		"cuda>=12.10": warned, "cuda!=12.4": warned, "cuda<12.4": warned, "arch>=9": warned, "brand!=tesla": warned,
		"cuda>=12.9 brand=tesla,driver>=535,driver<536": warned, "cuda>=13 cuda>=12.9": warned, "cuda<13,driver>=570": warned,
		"cuda>=13 brand=Tesla,driver>=550,driver<551": met, "cuda>=13 brand=tesla,driver>=535,driver<536": refused, "CUDA=13.0": refused,
	} {
		d, got := decide(serving, "holds:0", "env:NVIDIA_REQUIRE_CUDA="+expression), met
		if d.Err != nil {
			got = refused
		} else if len(d.Notes) > 0 {
			got = warned
		}
		if got != want {
			t.Errorf("%q is %s, want %s", expression, got, want)
		}
	}
	// A lesser fault does not hide a fatal one.
	roottest.WantError(t, decide(serving, "holds:0", "env:NVIDIA_REQUIRE_A=arch>=9", "env:NVIDIA_REQUIRE_B=cuda>=13").Err, "NVIDIA_REQUIRE_B")
	for _, lenient := range [][]string{{"holds:0", "env:NVIDIA_DISABLE_REQUIRE=true"}, {"privileged", "sees:all"}} {
		if d := decide(serving, append(lenient, "env:NVIDIA_REQUIRE_CUDA=cuda>=13")...); d.Adjustment == nil {
			t.Errorf("%v: %+v", lenient, d)
		}
	}
}

// wantOnlyGranted checks what a tenant with the given words, and perhaps GPU 0, was given.
func wantOnlyGranted(t *testing.T, holder bool, words []string) {
	var allowed []string
	if holder {
		words, allowed = append(words, "holds:0"), []string{"ctl", "drm0", "gdrdrv"}
	}
	d := decide(serving, words...)
	// Without a GPU it may have the tree, and no socket.
	tooMuch := strings.Contains(d.Adjustment.GetHooks().String(), "--daemon") || (d.Adjustment != nil && d.Reason != ReasonNoDevice) || d.Err != nil
	if slices.ContainsFunc(added(d), func(name string) bool { return !slices.Contains(allowed, name) }) || (!holder && tooMuch) {
		t.Fatalf("%q got %v, %v", words, added(d), d.Err)
	}
}

// wantOnlyGPUs checks the same tenant in a namespace that shares GPUs.
func wantOnlyGPUs(t *testing.T, words []string) (served bool) {
	d := decide(serving, append(words, "in:shared")...)
	if byClass := decide(serving, append(words, "in:moved", "overhead:0")...); !slices.Equal(added(byClass), added(d)) {
		t.Fatalf("%q got %v by its class, and %v in a shared namespace", words, added(byClass), added(d))
	}
	allowed := strings.Fields("ctl gpu0 drm0 gpu1 drm1 gpu2 gi ci")
	if slices.ContainsFunc(added(d), func(name string) bool { return !slices.Contains(allowed, name) }) {
		t.Fatalf("%q got %v in a shared namespace", words, added(d))
	}
	return len(added(d)) > 1
}

func TestPatternForAllNamespacesLeavesOutContainersOfNoPod(t *testing.T) {
	for namespace, want := range map[string]Reason{"": ReasonNotEntitled, "any": ReasonSharedNamespace} {
		pod, container := build("in:"+namespace, "sees:all")
		if got := Decide(Policy{SharedGPUNamespaces: []string{"[", "*"}}, serving, pod, container).Reason; got != want {
			t.Errorf("%q: got %s", namespace, got)
		}
	}
}

func TestNoTenantGainsADevice(t *testing.T) {
	random, shared := rand.New(rand.NewPCG(1, 1)), 0
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name := func() string {
		return pick("", "", "nvidia.com/gpu=", "management.nvidia.com/gpu=", "nvidia.com/nvswitch=", "nvidia.com/imex-channel=", "imex/", "cdi/nvidia.com/gpu/", "../",
			"MANAGEMENT.Nvidia.com/GPU=", " management.nvidia.com/gpu=", "runtime.nvidia.com/gpu=", "nvidia.com/gpu=IMEX/", "nvidia.com/gdrcopy=", "İmex/") +
			pick("all", "none", "void", "0", "1", "2:0", "GPU-1", "MIG-a", "0000:01:00.0", "enabled", deviceMountDir)
	}
	for range 20_000 {
		var words []string
		for range random.IntN(6) {
			names := name() + pick("", ","+name())
			words = append(words, pick("sees:"+names, "annotation:"+names, "in:"+pick("Trusted", "trusted2", "", "Shared", "shared2", "lab", "a-lab-1", "*"),
				"handler:nvidia-plain", "overhead:0", "env:NVIDIA_"+pick("NVSWITCH=enabled", "GDRCOPY=enabled", "MIG_CONFIG_DEVICES=all", "IMEX_CHANNELS=0"),
				"env:NVIDIA_"+pick("IMEX_CHANNELS", "MIG_CONFIG_DEVICES", "NVSWITCH", "GDRCOPY", "DRIVER_CAPABILITIES")+"="+names,
				"mount:/var/lib/kubelet/pods/x/"+pick("volume", "dev/null")+">"+pick(deviceMountDir+"/"+name(), layout.GKEDir, "/dev/nvidia1", "/dev/null")))
		}
		wantOnlyGranted(t, random.IntN(2) == 0, words)
		if wantOnlyGPUs(t, words) {
			shared++
		}
	}
	if shared < 200 {
		t.Errorf("only %d containers of the shared namespace got a GPU", shared)
	}
}

func TestInnermostVolumeIsFoundUnderEitherSpellingOfRun(t *testing.T) {
	for _, inner := range []string{"/run", "/var/run"} {
		outerMount, innerMount := "mount:/outer>/var", "mount:/inner>"+inner
		for _, words := range [][]string{{outerMount, innerMount}, {innerMount, outerMount}} {
			pod, container := build(words...)
			if volume := readRequest(policy, pod, container).volumeOver("/var/run/nvidia-persistenced"); volume.GetSource() != "/inner" {
				t.Errorf("%v: got %v", words, volume)
			}
		}
	}
}

func FuzzDecide(f *testing.F) {
	f.Add(true, "GPU-1, 2:0", "nvidia.com/gpu=all", "NVIDIA_REQUIRE_CUDA=cuda>=12.4 brand=tesla,driver<536", deviceMountDir+"/1")
	f.Fuzz(func(t *testing.T, holder bool, visible, annotation, variable, destination string) {
		words := []string{"sees:" + visible, "annotation:" + annotation, "env:" + variable, "mount:/volume>" + destination}
		wantOnlyGranted(t, holder, words)
		wantOnlyGPUs(t, words)
		if d := decide(serving, append(words, "privileged", "mount:/dev/null>"+destination)...); d.Err != nil && (d.Adjustment != nil || strings.Contains(d.Err.Error(), "\n")) {
			t.Errorf("%+v", d)
		}
	})
}

func BenchmarkDecide(b *testing.B) {
	for name, words := range map[string][]string{"ordinary": {"env:PATH=/bin"}, "workload": {"holds:0", "sees:GPU-0"}} {
		pod, container := build(words...)
		for _, gpus := range []int{8, 80} {
			snapshot := snapshotOf(gpus)
			b.Run(fmt.Sprint(name, ",gpus=", gpus), func(b *testing.B) {
				for b.Loop() {
					Decide(policy, snapshot, pod, container)
				}
			})
		}
	}
}

func TestOutcomeSumsADecisionUp(t *testing.T) {
	for want, c := range map[Outcome]struct {
		snapshot Snapshot
		words    []string
	}{
		OutcomeServed: {serving, []string{"holds:0"}}, OutcomeFailed: {unusable, []string{"holds:0"}},
		OutcomeUnserved: {unusable, []string{"privileged", "sees:all"}}, OutcomeSkipped: {serving, []string{"sees:all"}},
	} {
		pod, container := build(c.words...)
		if got := Decide(policy, c.snapshot, pod, container).Outcome(); got != want {
			t.Errorf("%v: got %s, want %s", c.words, got, want)
		}
	}
}

func TestContainersThatNeedAModuleAskForItAndWaitOnlyWhileItMayCome(t *testing.T) {
	driver := snapshotOf(3).Catalog.Driver()
	driver.UVM = false
	noUVM, broken := cdi.Describe(driver, ourTree, "/hook"), errors.New("modprobe fails")
	type missing = map[discover.ModuleName]error
	coming := Snapshot{Catalog: noUVM, MissingModules: missing{discover.ModuleUVM: nil, discover.ModuleModeset: nil}}
	stuck := Snapshot{Catalog: noUVM, MissingModules: missing{discover.ModuleUVM: broken}}
	for _, c := range []struct {
		snapshot        Snapshot
		container, want string
	}{
		{coming, "privileged sees:all", "deferred [nvidia_uvm]"},
		{coming, "holds:0 cdi:nvidia.com/gpu=0", "deferred [nvidia_uvm]"},
		{coming, "holds:0 env:NVIDIA_DRIVER_CAPABILITIES=utility,Display", "deferred [nvidia_uvm nvidia_modeset]"},
		{coming, "sees:all", "skipped []"},
		{coming, "privileged sees:none", "served []"},
		{coming, "privileged sees:all handler:kata", "skipped []"},
		{stuck, "privileged sees:all", "served [nvidia_uvm]"},
		{stuck, "holds:0", "failed [nvidia_uvm]"},
		{Snapshot{MissingModules: missing{discover.ModuleMain: nil}}, "in:shared sees:0", "deferred [nvidia]"},
		{Snapshot{MissingModules: missing{discover.ModuleMain: broken}}, "in:shared sees:0", "unserved [nvidia]"},
	} {
		d := decide(c.snapshot, strings.Fields(c.container)...)
		if got := fmt.Sprint(d.Outcome(), " ", d.Modules); got != c.want {
			t.Errorf("%s: got %s, want %s", c.container, got, c.want)
		}
	}
}

func TestMemoryLimitIsAppliedOnceToEachGPU(t *testing.T) {
	const limit = " env:NVIDIA_GPU_MEMORY_LIMIT=1024"
	for container, want := range map[string]string{
		"holds:0":                      "",
		"sees:all" + limit:             "",
		"privileged sees:none" + limit: "",
		"holds:1 cdi:nvidia.com/gpu=1 handler:kata" + limit: "",
		"holds:1" + limit: "--gpu-id 0000:01:00.0",
		"privileged holds:1 mount:/gke>/usr/local/nvidia" + limit: "--gpu-id 0000:01:00.0",
		"holds:1 cdi:k8s.gpu.nvidia.com/gpu=x" + limit:            "--gpu-id 0000:01:00.0",
		"in:shared sees:0,1,GPU-0" + limit:                        "--gpu-id 0000:00:00.0 --gpu-id 0000:01:00.0",
	} {
		pod, spec := build(strings.Fields(container)...)
		d, got := Decide(policy, serving, pod, spec), ""
		for _, hook := range d.Adjustment.GetHooks().GetCreateRuntime() {
			got += strings.Join(hook.GetArgs()[2:], " ")
		}
		if got != want || d.LacksOnlyMemoryLimit() && d.LacksDriver() {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
		if spec.Hooks = d.Adjustment.GetHooks(); Decide(policy, serving, pod, spec).Adjustment != nil {
			t.Errorf("%s: a second daemon adds to it", container)
		}
	}
}
