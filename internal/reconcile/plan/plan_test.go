package plan

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// The tests of package reconcile drive the planner through the real loop.

func TestWhichFilesSupersedeAGeneration(t *testing.T) {
	for _, c := range []struct {
		library, other publish.Change
		want           string
	}{
		{publish.Unchanged, publish.Unchanged, "false"},
		{publish.Unchanged, publish.Added, "true"},
		{publish.Unchanged, publish.Renewed, "true"},
		{publish.Renewed, publish.Altered, "true"},
		{publish.Unchanged, publish.Altered, `false the host's "other" has changed`},
		{publish.Renewed, publish.Gone, `false the host's "other" is gone`},
		{publish.Gone, publish.Added, `false the host's "library" is gone`},
	} {
		wanted, err := supersedes([]publish.Comparison{
			{Source: "library", Change: c.library, Versioned: true}, {Source: "other", Change: c.other},
		}, "1.0")
		if got := fmt.Sprint(wanted, " ", err); !strings.HasPrefix(got, c.want) || (err != nil) != (len(c.want) > 5) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func unpublished() Observation {
	module := &discover.Module{Version: "1.0"}
	return Observation{Driver: Driver{Module: module, Install: &discover.Install{}}, Published: Published{HookInstalled: true}}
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
