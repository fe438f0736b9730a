package cdi

import (
	"testing"

	"nri-nvidia-driver/pkg/discover"
)

func TestDriverWithNoNodeHasNoSpec(t *testing.T) {
	for _, catalog := range []*Catalog{Describe(&discover.Driver{}, "/usr", "/hook"), Describe(nil, "", ""), {}} {
		for _, kind := range []string{KindGPU, KindManagement} {
			if spec, err := catalog.Spec(kind); err == nil || catalog.Driver().Version != "" {
				t.Errorf("%s: got %+v", kind, spec)
			}
		}
	}
}

func TestDriverWithNoControlNodeHasItsGPUs(t *testing.T) {
	driver := &discover.Driver{
		Module: discover.Module{GPUs: []discover.GPU{{Node: discover.Node{Path: "/dev/nvidia0"}}}},
	}
	if spec, err := Describe(driver, "/usr", "/hook").Spec(KindGPU); err != nil || len(spec.Devices) != 2 {
		t.Errorf("got %+v, %v", spec, err)
	}
}

func TestHookWithNoPathHasNoSpec(t *testing.T) {
	if spec, err := Describe(sampleDriver(1, 0), "/usr", "").Spec(KindGPU); err == nil {
		t.Errorf("got %+v", spec)
	}
}
