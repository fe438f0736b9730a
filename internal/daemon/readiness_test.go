package daemon

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/reconcile/modprobe"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
)

func TestReadinessOfTheRarerStates(t *testing.T) {
	with := func(outcome plan.Outcome, gpus ...discover.GPU) plan.Outcome {
		outcome.Module, outcome.Catalog = &discover.Module{GPUs: gpus}, &cdi.Catalog{}
		return outcome
	}
	empty, sliced := discover.GPU{MIGMode: true}, discover.GPU{MIGMode: true, MIG: []discover.MIGDevice{{Fault: "Xid 48"}, {GPUInstance: 1}}}
	loadable := modprobe.Status{Missing: map[discover.ModuleName]error{discover.ModuleMain: nil}}
	for want, outcome := range map[string]plan.Outcome{
		"{ no GPU}":                                 {Idle: errors.New("no GPU")},
		"and the first GPU container would wait":    {Err: discover.ErrNoModule, Modules: loadable},
		"{PluginFailing no hook}":                   {Err: errors.New("no hook")},
		"{NoHealthyGPU the module has no GPU":       with(plan.Outcome{}),
		"{NoHealthyGPU CUDA cannot work":            with(plan.Outcome{NVML: nvml.Status{FoundNone: true}}, discover.GPU{}),
		"{NoHealthyGPU every GPU is in MIG mode":    with(plan.Outcome{Allots: true}, empty),
		"{Ready ":                                   with(plan.Outcome{}, empty),
		"{Starting NVML":                            with(plan.Outcome{NVML: nvml.Status{Awaited: true}}, discover.GPU{}),
		"make the instance again, or reset the GPU": with(plan.Outcome{}, discover.GPU{Fault: "Xid 79"}, sliced),
	} {
		if got := fmt.Sprint(readinessOf(&outcome)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestTenantCannotBookItsMemoryOnAnother(t *testing.T) {
	holders := []status.Holder{{}, {ID: "victim"}, {ID: "tenant"}}
	if got := ownerOf("0::/../kubepods/cri-containerd-tenant.scope/victim\n", holders); got != &holders[2] {
		t.Errorf("got %+v", got)
	}
}
