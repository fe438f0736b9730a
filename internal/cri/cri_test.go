package cri

import (
	"strings"
	"testing"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/rootfs/roottest"
)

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
