package missed

import (
	"fmt"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"

	"nri-nvidia-driver/pkg/inject"
)

const (
	restarted = "kill, GPUDriverRestarted"
	reported  = "GPUDriverMissed, missed: "
	refused   = "GPUDriverRefused, nri-nvidia-driver refuses"
)

func list(w *world, h *Healer) {
	h.Synchronize(map[Container]inject.Decision{w.container(): h.decide(w.container())})
}

func optOut(value string) map[string]string { return map[string]string{restartAnnotation: value} }

func TestRunningContainer(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   string
	}{
		"all allows it":      {func(*world) {}, restarted},
		"the setting is off": {func(w *world) { w.restart = false }, reported + "--restart-missed is off"},
		"it is old":          {func(w *world) { w.found.Started = time.Now().Add(-10 * time.Minute) }, reported + "it is older than 10m…"},
		"its policy":         {func(w *world) { w.check.Obstacle = "Never" }, reported + "Never"},
		"it was done before": {func(w *world) { w.claimed = true }, reported + "a restart was tried…"},
		"it opts out":        {func(w *world) { w.pod.Annotations = optOut("false") }, reported + optedOut},
		"in other words":     {func(w *world) { w.pod.Annotations = optOut("never") }, reported + optedOut},
		"since its start":    {func(w *world) { w.check.Annotations = optOut("false") }, reported + optedOut},
		"it opts in":         {func(w *world) { w.pod.Annotations = optOut(" True") }, restarted},
		"we cannot look":     {func(w *world) { w.inspectErr = errTest }, reported + "we cannot prove…"},
		"as it has ended":    {func(w *world) { w.inspectErr, w.ended = errTest, true }, ""},
		"a volume is slow": {func(w *world) {
			blocked := make(chan struct{})
			w.slow = blocked
			time.AfterFunc(10*time.Second, func() { close(blocked) })
		}, restarted},
		"a volume hangs":      {func(w *world) { w.blocked = make(chan struct{}) }, "look, " + reported + errBlocked.Error()},
		"it would be refused": {func(w *world) { w.snapshot = inject.Snapshot{Err: errTest} }, reported + errTest.Error()},
		"we may be dropped":   {func(w *world) { w.unsteady = true }, reported + "its restart is on its way"},
		"we are, meanwhile":   {func(w *world) { w.duringAPI = func(h *Healer) { h.SetSteady(false) } }, reported + "its restart is on…"},
		"its driver comes":    {func(w *world) { w.duringAPI = func(*Healer) { w.found.HasDriver = true } }, ""},
		"the API is down":     {func(w *world) { w.apiErr = errTest }, reported + "its restart is held up: it failed"},

		"it has a driver": {func(w *world) { w.found.HasDriver = true }, ""},
		"GKE's mount": {func(w *world) {
			w.spec.Mounts, w.inspectErr = []*api.Mount{{Source: "/driver", Destination: "/usr/local/nvidia"}}, errTest
		}, ""},
		"it asks for no device":    {func(w *world) { w.byVariable("team", "none") }, ""},
		"a tenant":                 {func(w *world) { w.byVariable("team", "all") }, ""},
		"by variable":              {func(w *world) { w.byVariable("trusted", "all") }, reported + notAllotted},
		"sharing by variable":      {func(w *world) { w.byVariable("shared", "all") }, reported + notAllotted},
		"privileged":               {func(w *world) { w.privileged("all") }, reported + notAllotted},
		"privileged, and declines": {func(w *world) { w.privileged("none") }, ""},
		"privileged, and allotted": {func(w *world) {
			w.privileged("all")
			w.spec.Linux.Devices = append(w.spec.Linux.Devices, w.spec.Linux.Devices[0])
		}, restarted},
		"by variable, and opts in":    {func(w *world) { w.byVariable("trusted", "all"); w.optIn() }, restarted},
		"which it has taken back":     {func(w *world) { w.byVariable("trusted", "all"); w.optIn(); w.check.Annotations = nil }, reported + notAllotted},
		"by variable, with no driver": {func(w *world) { w.byVariable("trusted", "all"); w.optIn(); w.snapshot = inject.Snapshot{} }, reported + "it would come back the same…"},

		"the hook has added it":     {func(w *world) { w.servedOptionally("all"); w.found.HasDriver = true }, ""},
		"the hook has left it out":  {func(w *world) { w.servedOptionally("all"); w.optIn(); w.found.HookError = "a\nb" }, reported + `it would come back the same, as the hook says "a\nb"`},
		"we cannot see what it did": {func(w *world) { w.servedOptionally("all"); w.inspectErr = errTest }, ""},
	} {
		requireSummary(t, name, play(t, c.change, list), c.want)
	}
}

func TestInspectionIsToldOfTheVolumesAndOfWhereTheDriverIs(t *testing.T) {
	w := newWorld()
	w.spec.Env, w.spec.Mounts = []string{"LD_LIBRARY_PATH=/a", "LD_LIBRARY_PATH=/b"}, []*api.Mount{{Source: "/", Destination: "/host"}}
	h := NewHealer(Config{StateDir: "/state", Snapshot: func() inject.Snapshot { return w.snapshot }})
	got := h.target(&suspect{Container: w.container()})
	if fmt.Sprint(got.LibraryPath, got.Volumes, got.DriverPaths) != "/bmap[/host:/] [/driver/lib/libnvidia-ml.so.1.0 /run/nvidia/driver /state/generations]" {
		t.Errorf("got %+v", got)
	}
}

func TestStartingContainer(t *testing.T) {
	same := func(*world) {}
	seen := func(decision inject.Decision, times int) func(*world, *Healer) {
		return func(w *world, h *Healer) {
			for range times {
				h.Created(w.spec.GetId(), decision.Outcome())
				start(w, h)
			}
		}
	}
	served := inject.Decision{Adjustment: &api.ContainerAdjustment{}}
	for name, c := range map[string]struct {
		change func(*world)
		calls  func(*world, *Healer)
		want   string
	}{
		"made without us":         {same, start, refused},
		"with no restarts or API": {func(w *world) { w.restart, w.noAPI = false, true }, start, "nri-nvidia-driver refuses"},
		"with no driver to give":  {func(w *world) { w.snapshot = inject.Snapshot{} }, start, refused},
		"it has a driver":         {func(w *world) { w.found.HasDriver = true }, start, ""},
		"it opts out":             {func(w *world) { w.pod.Annotations = optOut("false") }, start, reported + optedOut},
		"a volume hangs":          {func(w *world) { w.blocked = make(chan struct{}) }, start, "look, " + reported + errBlocked.Error()},
		"the runtime ignores us":  {same, func(w *world, h *Healer) { _ = h.Starting(w.container(), h.decide(w.container())) }, "GPUDriverRefused, " + restarted},
		"our answer was late":     {same, seen(served, 1), refused},
		"our answer is undone":    {same, seen(served, 2), refused + ", " + reported + "it would come back the same…"},
		"it is late again, later": {same, func(w *world, h *Healer) {
			seen(served, 1)(w, h)
			_ = h.Starting(Container{w.pod, &api.Container{Name: w.spec.GetName()}}, inject.Decision{})
			seen(served, 1)(w, h)
		}, refused + ", " + refused},
		"only by variable":      {func(w *world) { w.privileged("all") }, start, reported + notAllotted},
		"which opts in":         {func(w *world) { w.privileged("all"); w.optIn() }, start, refused},
		"the hook failed":       {func(w *world) { w.servedOptionally("all"); w.found.HookError = "no" }, start, reported + "it would come back…"},
		"for one that declines": {func(w *world) { w.servedOptionally("none"); w.found.HookError = "no" }, start, reasonMissed},
		"granted after us":      {same, seen(inject.Decision{}, 1), reported + "it would come back the same…"},

		"entitled, but no driver": {func(w *world) { w.byVariable("trusted", "0"); w.snapshot = inject.Snapshot{} }, start, reported + "it would come back the same…"},
	} {
		requireSummary(t, name, play(t, c.change, c.calls), c.want)
	}
}

func TestReconnectingReportsNothingTwice(t *testing.T) {
	requireSummary(t, "twice", play(t, func(w *world) { w.restart = false }, func(w *world, h *Healer) {
		list(w, h)
		time.AfterFunc(time.Second, func() { list(w, h) })
	}), reported+"--restart-missed is off")
}
