package plan

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// The tests of package reconcile drive the planner through the real loop.

func unpublished() Observation {
	module := &discover.Module{Version: "1.0"}
	return Observation{Driver: Driver{Module: module, Install: &discover.Install{}}, Published: Published{Hook: publish.HookReady}}
}

func TestWorkThatDoesNotLastIsPacedAndReported(t *testing.T) {
	var outcome Outcome
	seen, builds := unpublished(), 0
	for tick := range int64(100) {
		outcome = Next(Settings{}, outcome, seen, time.UnixMilli(100*tick))
		if seen.Results = nil; outcome.Pending(PartFiles) {
			builds, seen.Results = builds+1, map[Part]error{PartFiles: nil}
		}
	}
	if builds != 5 || !errors.Is(outcome.Err, errUndone) {
		t.Errorf("%d builds, and %v", builds, outcome.Err)
	}
}

func TestPlanningChangesNoInput(t *testing.T) {
	seen, now := unpublished(), time.Unix(1, 0)
	seen.Generations = []Generation{{Dir: "/unused"}}
	previous := Next(Settings{ReleaseAfter: time.Second}, Outcome{}, seen, now)
	inputs := func() string { return fmt.Sprint(previous, *seen.Module, seen.Published) }
	before := inputs()
	next := Next(Settings{ReleaseAfter: time.Second}, previous, seen, now.Add(time.Minute))
	if !next.Pending(PartFiles) || !next.Pending(PartRelease) || inputs() != before {
		t.Errorf("got %+v, and the inputs went from\n%s\nto\n%s", next, before, inputs())
	}
}
