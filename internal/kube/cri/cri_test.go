package cri

import (
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/roottest"
)

func TestHandlersAreKnownByTheirProgram(t *testing.T) {
	for runtime, want := range map[string]HandlerKind{
		`{"runtimeType": "io.containerd.runc.v2", "options": null}`:                                    Plain,
		`{"RuntimeType": "oci", "RuntimePath": "/opt/nvidia/crun"}`:                                    Plain,
		`{"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "/usr/bin/nvidia-oci"}}`:   NVIDIA,
		`{"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": "runsc"}}`:                 Other,
		`{"runtimeType": "io.containerd.kata-qemu-nvidia-gpu.v2"}`:                                     Other,
		`{"RuntimeType": "vm", "RuntimePath": "/usr/bin/containerd-shim-kata-qemu-nvidia-gpu-snp-v2"}`: Other,
	} {
		config, err := parseConfig(`{"crio": {"Runtimes": {"it": ` + runtime + `}}}`)
		if got := config.Handlers["it"].Kind; err != nil || got != want {
			t.Errorf("%s: got %d, %v", runtime, got, err)
		}
	}
	_, err := parseConfig(`{"sandboxImage": "pause"}`)
	roottest.WantError(t, err, "does not show its config")
}

func TestCDIIsOnWhereTheRuntimeHasDirectoriesAndNoSwitchOff(t *testing.T) {
	const containerd, crio = `{"containerd": {"runtimes": {"runc": {}}}`, `{"crio": {"Runtimes": {"crun": {}}`
	for text, want := range map[string]int{
		containerd + `}`: 0, containerd + `, "enableCDI": false, "cdiSpecDirs": ["/a"]}`: 0, containerd + `, "enableCDI": true, "cdiSpecDirs": ["/a"]}`: 1,
		containerd + `, "cdiSpecDirs": ["/a"]}`: 1, crio + `, "CDISpecDirs": ["/a", "/b"]}}`: 2,
	} {
		if config, err := parseConfig(text); err != nil || len(config.CDIDirs) != want {
			t.Errorf("%s: got %q, %v", text, config.CDIDirs, err)
		}
	}
}

func TestWithNoSocketNothingIsApprovedAndTheFixIsNamed(t *testing.T) {
	host, err := rootfs.Open(t.TempDir())
	roottest.Must(t, err)
	defer host.Close()
	for socket, want := range map[string]string{"": usualSockets[0], "/chosen.sock": "/chosen.sock"} {
		err := Runtime{host, socket}.Kill(t.Context(), "id", func() error { t.Error("it asked for approval"); return nil })
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--cri-socket") {
			t.Errorf("%q: got %v", socket, err)
		}
	}
}
