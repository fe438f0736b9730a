package discover

import (
	"context"
	"errors"
	"testing"

	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestZeroOptionsOpenThisHost(t *testing.T) {
	host, err := Open(Options{})
	Must(t, err)
	defer host.Close()
	if root, _ := host.root.RealPath("/"); root != "/" {
		t.Errorf("its root is %q", root)
	}
}

func TestBadOptionsHaveACauseAndAFix(t *testing.T) {
	root := New(t, hosttest.Module(), hosttest.Install())
	for _, options := range []Options{
		{HostRoot: root + "/absent"}, {HostRoot: root, ProcfsTimeout: -1}, {HostRoot: root, NVMLTimeout: -1},
	} {
		_, err := Find(t.Context(), options)
		if reason, ok := errors.AsType[*Error](err); !ok || reason.Fix == "" {
			t.Errorf("%+v: got %v", options, err)
		}
	}
	_, err := openHost(t, Options{}).AskNVML(t.Context(), &Module{}, NVMLOptions{})
	WantError(t, err, "Install.NVML")
}

func TestFindEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Find(ctx, Options{HostRoot: New(t, hosttest.Module(), hosttest.Install())})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
