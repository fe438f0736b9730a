package discover

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/nvml/probe"
	. "nri-nvidia-driver/test/fixture/roottest"
)

const (
	proprietary = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.105.08  Wed Oct 29 23:15:11 UTC 2025\nGCC version:  gcc version 12.2.0\n"
	procDevices = "Character devices:\n195 nvidia-frontend\n236 nvidia-caps\n509 nvidia-uvm\n\nBlock devices:\n  7 nvidia-modeset\n"
	uuidA       = "GPU-edfee158-11c1-52b8-0517-92f30e7fac88"
	uuidB       = "GPU-0000e158-11c1-52b8-0517-92f30e7fac88"
)

func information(minor int, more string) string {
	return fmt.Sprintf("Model: \t\t Tesla V100\nBus Location: \t 0000:06:00.0\nDevice Minor: \t %d\n%s", minor, more)
}

func TestVersionInEveryWording(t *testing.T) {
	for text, want := range map[string]string{
		proprietary: "580.105.08",
		"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build  (dvs-builder@U22-I3-B17-02-5)  Tue Sep 23": "580.95.05",
		"NVRM version: NVIDIA UNIX aarch64 Kernel Module  550.120  Fri Sep 13":                                                         "550.120",
		"535.98\n": "535.98", "NVRM version: none\nGCC version: 12.2.0": "", "../1.2": "",
	} {
		if got := parseVersion(text); got != want {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

func TestNoModuleDiffersFromNoHost(t *testing.T) {
	if _, err := openHost(t, Options{}, Files{"proc/": ""}).Module(); !errors.Is(err, ErrNoModule) {
		t.Errorf("got %v", err)
	}
	_, err := openHost(t, Options{}).Module()
	WantError(t, err, "--host-root")
}

func TestModulesCountOnlyWhileTheyAreLive(t *testing.T) {
	read := func(module, state string) (*Module, error) {
		return openHost(t, Options{}, Files{procDir + "/version": proprietary, "proc/devices": procDevices,
			"sys/module/nvidia_modeset/version": "580.105.08\n", "sys/module/" + module + "/initstate": state + "\n"}).Module()
	}
	for state, cause := range map[string]string{"coming": "still loading", "going": "being unloaded"} {
		_, err := read("nvidia", state)
		if reason, ok := errors.AsType[*Error](err); !ok || !strings.Contains(reason.Cause, cause) || !errors.Is(err, ErrNoModule) {
			t.Errorf("%s: got %v", state, err)
		}
	}
	for _, c := range []struct {
		module, state string
		uvm           bool
		controlNodes  int
	}{
		{"nvidia", "live", true, 4}, {"nvidia_uvm", "live", true, 4},
		{"nvidia_uvm", "coming", false, 2}, {"nvidia_uvm", "going", false, 2}, {"nvidia_modeset", "coming", true, 3},
	} {
		if module, err := read(c.module, c.state); err != nil || module.UVM != c.uvm || len(module.Control) != c.controlNodes {
			t.Errorf("%+v: got %+v, %v", c, module, err)
		}
	}
}

func procfsModule(t *testing.T) *Module {
	module, err := openHost(t, Options{}, Files{
		procDir + "/version": proprietary, "proc/devices": procDevices,
		procDir + "/gpus/0000:06:00.0/information":        information(2, "GPU UUID: \t "+uuidA+"\n"),
		procDir + "/gpus/0000:07:00.0/information":        information(0, "GPU UUID: \t GPU-????????-????-????-????-????????????\n"),
		procDir + "/gpus/0000:08:00.0/information":        information(3, "GPU Excluded:\t Yes\n"),
		procDir + "/gpus/0000:09:00.0/information":        information(1, ""),
		procDir + "/gpus/0000:0a:00.0/information":        "",
		procDir + "/capabilities/gpu2/mig/gi1/access":     "DeviceFileMinor: 282\n",
		procDir + "/capabilities/gpu2/mig/gi1/ci0/access": "DeviceFileMinor: 283\n",
		procDir + "/capabilities/gpu2/mig/gi1/ci1/":       "",
	}).Module()
	Must(t, err)
	return module
}

func summary(module *Module) string {
	var text strings.Builder
	for _, gpu := range module.GPUs {
		fmt.Fprintf(&text, "%d=%s %.8s %s%d; ", gpu.Index, gpu.Node.Path, gpu.UUID, gpu.Fault, len(gpu.MIG))
	}
	return text.String()
}

func TestProcfsYieldsWholeGPUsAndWholeMIGDevices(t *testing.T) {
	module := procfsModule(t)
	if got, want := summary(module), "0=/dev/nvidia2 GPU-edfe 1; 1=/dev/nvidia0  0; 2=/dev/nvidia1  0; "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if control := module.Control; len(control) != 3 || control[1].Major != 509 || module.GPUs[0].MIG[0].Capabilities[1].Minor != 283 {
		t.Errorf("%+v", module)
	}
}

func TestNVMLFillsInWhatAgreesWithTheKernel(t *testing.T) {
	module := procfsModule(t)
	before := summary(module)
	report := func(second probe.GPU) *probe.Report {
		return &probe.Report{GPUs: map[string]probe.GPU{"0000:06:00.0": {Index: 2, Minor: 2, UUID: uuidA}, "0000:07:00.0": second, "0000:09:00.0": {Fault: "lost"}}}
	}
	merged, err := merge(module, report(probe.GPU{UUID: uuidB}))
	Must(t, err)
	if got, want := summary(merged), "0=/dev/nvidia0 GPU-0000 0; 1=/dev/nvidia1  lost0; 2=/dev/nvidia2 GPU-edfe 1; "; got != want || summary(module) != before {
		t.Errorf("got %q, want %q", got, want)
	}
	for _, nonsense := range []probe.GPU{{UUID: uuidA}, {UUID: "all"}, {UUID: uuidB, Minor: 1}, {UUID: uuidB, Index: 2}, {UUID: uuidB, Index: -1}} {
		_, err := merge(module, report(nonsense))
		WantError(t, err, "contradicts the kernel")
	}
}

func FuzzKernelFiles(f *testing.F) {
	f.Add(proprietary, procDevices, information(0, "GPU UUID: "+uuidA))
	f.Fuzz(func(t *testing.T, versionFile, devices, information string) {
		host := openHost(t, Options{}, Files{procDir + "/version": " " + versionFile, "proc/devices": " " + devices, procDir + "/gpus/x/information": " " + information})
		module, err := host.Module()
		if err != nil {
			return
		}
		if !dotted.Valid(module.Version) {
			t.Errorf("version %q", module.Version)
		}
		for _, gpu := range module.GPUs {
			if gpu.Node.Minor > maxGPUMinor || strings.ContainsAny(gpu.UUID, "/?=") {
				t.Errorf("%+v", gpu)
			}
		}
	})
}

func FuzzEmbeddedVersion(f *testing.F) {
	f.Add([]byte("\x00550.120\x00"))
	f.Fuzz(func(t *testing.T, program []byte) {
		if found := embeddedVersion(program, version); found != "" && (!dotted.Valid(found) || !strings.Contains(string(program), found)) {
			t.Errorf("found %q", found)
		}
	})
}
