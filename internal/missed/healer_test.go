package missed

import (
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/protobuf/proto"

	"nri-nvidia-driver/pkg/inject"
)

const (
	restarted = "kill, GPUDriverRestarted"
	reported  = "GPUDriverMissed, missed: "
	refused   = "GPUDriverRefused, nri-nvidia-driver refuses"
)

func list(w *world, h *Healer) { h.Listed([]*api.PodSandbox{w.pod}, []*api.Container{w.spec}) }

func optOut(value string) map[string]string { return map[string]string{restartAnnotation: value} }

func TestRunningContainer(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world)
		want   string
	}{
		"all allows it":      {func(*world) {}, restarted},
		"the setting is off": {func(w *world) { w.settings.Restart = false }, reported + "--restart-missed is off"},
		"it is old":          {func(w *world) { w.sight.Started = time.Now().Add(-10 * time.Minute) }, reported + "it is older than 10m…"},
		"its policy":         {func(w *world) { w.prospect.Obstacle = "Never" }, reported + "Never"},
		"it was done before": {func(w *world) { w.claimed = true }, reported + "a restart was tried…"},
		"it opts out":        {func(w *world) { w.pod.Annotations = optOut("false") }, reported + optedOut},
		"in other words":     {func(w *world) { w.pod.Annotations = optOut("never") }, reported + optedOut},
		"since its start":    {func(w *world) { w.prospect.Annotations = optOut("false") }, reported + optedOut},
		"it opts in":         {func(w *world) { w.pod.Annotations = optOut(" True") }, restarted},
		"we cannot look":     {func(w *world) { w.lookErr = errTest }, reported + "we cannot prove…"},
		"as it has ended":    {func(w *world) { w.lookErr, w.ended = errTest, true }, ""},
		"it sees the host":   {func(w *world) { w.spec.Mounts = []*api.Mount{{Source: "/", Destination: "/host"}} }, reported + "we cannot prove…"},
		"a volume is slow": {func(w *world) {
			blocked := make(chan struct{})
			w.slow = blocked
			time.AfterFunc(10*time.Second, func() { close(blocked) })
		}, restarted},
		"a volume hangs":      {func(w *world) { w.blocked = make(chan struct{}) }, "look, " + reported + errLookBlocked.Error()},
		"it would be refused": {func(w *world) { w.snapshot = inject.Snapshot{Err: errTest} }, reported + errTest.Error()},
		"we may be dropped":   {func(w *world) { w.unsteady = true }, reported + "its restart is on its way"},
		"we are, meanwhile":   {func(w *world) { w.duringAPI = func(h *Healer) { h.SetSteady(false) } }, reported + "its restart is on…"},
		"its driver comes":    {func(w *world) { w.duringAPI = func(*Healer) { w.sight.HasDriver = true } }, ""},
		"the API is down":     {func(w *world) { w.apiErr = errTest }, reported + "its restart is held up: it failed"},

		"it has a driver":  {func(w *world) { w.sight.HasDriver = true }, ""},
		"it has stopped":   {func(w *world) { w.spec.State = api.ContainerState_CONTAINER_STOPPED }, ""},
		"it has not begun": {func(w *world) { w.spec.State = api.ContainerState_CONTAINER_CREATED }, ""},
		"GKE's mount": {func(w *world) {
			w.spec.Mounts, w.lookErr = []*api.Mount{{Source: "/driver", Destination: "/usr/local/nvidia"}}, errTest
		}, ""},
		"it asks for no device": {func(w *world) { w.byVariable("team", "none") }, ""},
		"a library by hand": {func(w *world) {
			w.spec.Mounts = []*api.Mount{{Source: "/elsewhere", Destination: "/app/libcuda.so.1"}}
		}, reported + "we cannot prove…"},
		"its linker's name by hand": {func(w *world) {
			w.spec.Mounts = []*api.Mount{{Source: "/elsewhere", Destination: "/usr/lib64/libnvidia-ml.so"}}
		}, reported + "we cannot prove…"},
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
		"which it has taken back":     {func(w *world) { w.byVariable("trusted", "all"); w.optIn(); w.prospect.Annotations = nil }, reported + notAllotted},
		"by variable, with no driver": {func(w *world) { w.byVariable("trusted", "all"); w.optIn(); w.snapshot = inject.Snapshot{} }, reported + "it would come back the same…"},

		"the hook has added it":     {func(w *world) { w.servedOptionally("all"); w.sight.HasDriver = true }, ""},
		"the hook has left it out":  {func(w *world) { w.servedOptionally("all"); w.optIn(); w.sight.HookError = "a\nb" }, reported + `it would come back the same, as the hook says "a\nb"`},
		"we cannot see what it did": {func(w *world) { w.servedOptionally("all"); w.lookErr = errTest }, ""},
	} {
		requireSummary(t, name, play(t, c.change, list), c.want)
	}
}

func TestVolumeThatHoldsTheDriverPreventsAKill(t *testing.T) {
	for source, want := range map[string]string{
		"/run/nvidia": reported, "/var/run/nvidia/driver": reported, "/run/nvidia/driver/usr/lib64": reported, "/run": reported, "/var/run/": reported,
		"/state": reported, "/state/generations/1/usr": reported, "/driver/lib": reported, "/driver/lib/libnvidia-ml.so.1.0": reported,
		"/run/nvidia/validations": restarted, "/driver/share": restarted, "/statement": restarted,
	} {
		mount := func(w *world) { w.spec.Mounts = []*api.Mount{{Source: source, Destination: "/volume"}} }
		requireSummary(t, source, play(t, mount, list), want+"…")
	}
}

func TestStartingContainer(t *testing.T) {
	same := func(*world) {}
	seen := func(decision inject.Decision, times int) func(*world, *Healer) {
		return func(w *world, h *Healer) {
			for range times {
				h.Created(w.pod, w.spec, decision)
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
		"with no restarts or API": {func(w *world) { w.settings.Restart, w.noAPI = false, true }, start, "nri-nvidia-driver refuses"},
		"with no driver to give":  {func(w *world) { w.snapshot = inject.Snapshot{} }, start, refused},
		"it has a driver":         {func(w *world) { w.sight.HasDriver = true }, start, ""},
		"it opts out":             {func(w *world) { w.pod.Annotations = optOut("false") }, start, reported + optedOut},
		"a volume hangs":          {func(w *world) { w.blocked = make(chan struct{}) }, start, "look, " + reported + errLookBlocked.Error()},
		"the runtime ignores us":  {same, func(w *world, h *Healer) { _ = h.Starting(w.pod, w.spec) }, "GPUDriverRefused, " + restarted},
		"our answer was late":     {same, seen(served, 1), refused},
		"our answer is undone":    {same, seen(served, 2), refused + ", " + reported + "it would come back the same…"},
		"it is late again, later": {same, func(w *world, h *Healer) {
			seen(served, 1)(w, h)
			_ = h.Starting(w.pod, &api.Container{Name: w.spec.GetName()})
			seen(served, 1)(w, h)
		}, refused + ", " + refused},
		"only by variable":      {func(w *world) { w.privileged("all") }, start, reported + notAllotted},
		"which opts in":         {func(w *world) { w.privileged("all"); w.optIn() }, start, refused},
		"the hook failed":       {func(w *world) { w.servedOptionally("all"); w.sight.HookError = "no" }, start, reported + "it would come back…"},
		"for one that declines": {func(w *world) { w.servedOptionally("none"); w.sight.HookError = "no" }, start, reasonMissed},
		"served in part":        {same, func(w *world, h *Healer) { h.Created(w.pod, w.spec, inject.Decision{Shortfalls: []string{"a"}}) }, reasonIncomplete},
		"granted after us":      {same, seen(inject.Decision{}, 1), reported + "it would come back the same…"},
		"refused at creation":   {same, func(w *world, h *Healer) { h.Created(w.pod, w.spec, inject.Decision{Err: errTest}) }, reasonRefused},

		"the image's variable": {func(w *world) { w.byVariable("team", "all") }, start, ""},
		"the pod's":            {func(w *world) { w.byVariable("team", "all"); w.podSets = true }, start, reasonNotGranted},
		"an annotation": {func(w *world) {
			w.byVariable("team", "all")
			w.pod.Annotations = map[string]string{requestAnnotation + "main": "0"}
		}, start, reasonNotGranted},
		"the pod's over it":       {func(w *world) { w.byVariable("team", "all", "all") }, start, reasonNotGranted},
		"the pod asks for none":   {func(w *world) { w.byVariable("team", "all", "None") }, start, ""},
		"entitled, but no driver": {func(w *world) { w.byVariable("trusted", "0"); w.snapshot = inject.Snapshot{} }, start, reasonNotGranted + ", " + reported + "it would come back the same…"},
	} {
		requireSummary(t, name, play(t, c.change, c.calls), c.want)
	}
}

func TestReconnectingReportsNothingTwice(t *testing.T) {
	requireSummary(t, "twice", play(t, func(w *world) { w.settings.Restart = false }, func(w *world, h *Healer) {
		list(w, h)
		time.AfterFunc(time.Second, func() { list(w, h) })
	}), reported+"--restart-missed is off")
}

func TestSlimChangesNoDecision(t *testing.T) {
	w := newWorld()
	w.byVariable("trusted", "all", "void")
	w.spec.Env = append(w.spec.Env, "BULK=1", "NVIDIA_GDS=enabled", "LD_LIBRARY_PATH=/lib")
	w.pod.Annotations = map[string]string{"nvidia.cdi.k8s.io/container.main": "0", restartAnnotation: "false", "bulk": "1"}
	policy := inject.Policy{TrustedNamespaces: []string{"trusted"}}
	whole := inject.Decide(policy, w.snapshot, w.pod, w.spec)
	Slim([]*api.PodSandbox{w.pod}, []*api.Container{w.spec})
	slim := inject.Decide(policy, w.snapshot, w.pod, w.spec)
	if slim.Reason != inject.ReasonAnnotation || !proto.Equal(slim.Adjustment, whole.Adjustment) || len(slim.Notes) != len(whole.Notes) {
		t.Errorf("got %+v, want %+v", slim, whole)
	}
	if len(w.spec.Env) != 4 || len(w.pod.Annotations) != 2 {
		t.Errorf("left: %v, %v", w.spec.Env, w.pod.Annotations)
	}
}
