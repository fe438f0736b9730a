package discover

import (
	"testing"

	. "nri-nvidia-driver/internal/rootfs/roottest"
)

func TestZeroOptionsOpenThisHost(t *testing.T) {
	host, err := Open(Options{})
	Must(t, err)
	defer host.Close()
	if root, _ := host.root.RealPath("/"); root != "/" {
		t.Errorf("its root is %q", root)
	}
}

func TestZeroHostSaysThatItIsNotOpen(t *testing.T) {
	var host Host
	defer host.Close()
	_, moduleErr := host.Module()
	_, installErr := host.Install(version)
	_, nvmlErr := host.AskNVML(t.Context(), nil, NVMLOptions{})
	if host.Changed() || host.Shares("/") != nil {
		t.Error("it found something")
	}
	WantError(t, moduleErr, "discover.Open")
	WantError(t, installErr, "discover.Open")
	WantError(t, nvmlErr, "not loaded")
}
