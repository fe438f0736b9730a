package inject

import (
	"errors"
	"testing"

	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

func TestZeroSnapshotHasNoDriver(t *testing.T) {
	for _, snapshot := range []Snapshot{
		{}, {Catalog: &cdi.Catalog{}}, {Catalog: cdi.Describe(nil, "", "/hook")}, {Catalog: cdi.Describe(nil, "/usr", "")},
	} {
		pod, container := build("in:trusted", "sees:all")
		if d := Decide(policy, snapshot, pod, container); d.Adjustment != nil || d.Err != nil || len(d.Notes) != 1 {
			t.Errorf("with the variable: %+v", d)
		}
		pod, container = build("holds:0", "mount:/gke>/usr/local/nvidia")
		reason, ok := errors.AsType[*discover.Error](Decide(policy, snapshot, pod, container).Err)
		if !ok || reason.Fix == "" {
			t.Errorf("with a GPU: %v", reason)
		}
		if d := Decide(Policy{}, snapshot, nil, nil); d.Reason != ReasonNoRequest {
			t.Errorf("with no container: %+v", d)
		}
	}
}

func TestEmptyNameTrustsNoPod(t *testing.T) {
	_, container := build("sees:all")
	if d := Decide(Policy{TrustedNamespaces: []string{""}}, Snapshot{}, nil, container); d.Reason != ReasonNotEntitled {
		t.Errorf("got %+v", d)
	}
}
