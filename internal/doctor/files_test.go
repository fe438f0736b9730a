package doctor

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

// fileFindings returns what doctor says of a host's published files, beyond that they match the module.
func fileFindings(t *testing.T, root, version string, on system) (findings []string) {
	host, err := discover.Open(discover.Options{HostRoot: root})
	Must(t, err)
	defer host.Close()
	install, err := host.Install(version)
	Must(t, err)
	e := &exam{cfg: config.New(), system: on, outcome: &plan.Outcome{Install: install, Generation: &publish.Generation{}}}
	e.checkFiles()
	for _, check := range e.checks[1:] {
		findings = append(findings, string(check.Status)+" "+check.Name+": "+check.Detail)
	}
	return findings
}

func TestWhatRealHostsLackIsNamed(t *testing.T) {
	const denoiser = "warn files: the host lacks nvoptix.bin, so OptiX's denoiser will fail"
	want := map[string][]string{
		"Talos 1.12":         {denoiser},
		"Flatcar prebuilt":   {"ok files: the host lacks libGLX_nvidia, so OpenGL on an X server (GLX) finds no GPU, as usual on this OS"},
		"Bottlerocket tesla": {"warn files: the host lacks nvidia-cuda-mps-control, so GPUs cannot be shared through MPS", denoiser},
	}
	for _, host := range hosttest.Systems {
		root, _ := host.Install(t, host.Versions[0])
		id := strings.ToLower(strings.Fields(host.Name)[0])
		if got := fileFindings(t, root, host.Versions[0], systems[id]); !slices.Equal(got, want[host.Name]) {
			t.Errorf("%s: got %q", host.Name, got)
		}
	}
}

func TestEachMissingFileIsNamedWithItsCost(t *testing.T) {
	whole := hosttest.Systems[0]
	for pattern, want := range map[string]string{
		"nvidia-smi": "the GPU Operator's validator will not pass", "libcuda.*": "CUDA will fail", "*ptxjit*": "PTX", "*-nvvm.*": "link-time",
		"*-opencl.*": "OpenCL finds", "lib???_nvidia.*": "Vulkan finds", "libEGL_nvidia.*": "(EGL)", "libGLX_nvidia.*": "(GLX)",
		"libnvoptix.*": "OptiX (", "*-ngx.*": "DLSS", "*-encode.*": "warn video: the host lacks the video libraries",
	} {
		root, installed := whole.Install(t, hosttest.Version)
		for _, file := range installed {
			if matched, _ := path.Match(pattern, path.Base(file)); matched {
				Must(t, os.Remove(root+file))
			}
		}
		if got := strings.Join(fileFindings(t, root, hosttest.Version, system{}), "\n"); !strings.Contains(got, want) || strings.Contains(got, "ok ") {
			t.Errorf("without %s, got %q", pattern, got)
		}
	}
}
