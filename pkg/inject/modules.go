package inject

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

var errLoading = errors.New("a module is being loaded")

// neededModules returns those of a GPU container's kernel modules that are missing.
func (s Snapshot) neededModules(r *request) []discover.ModuleName {
	return slices.DeleteFunc(discover.ModuleNames(), func(name discover.ModuleName) bool {
		_, missing := s.MissingModules[name]
		return !missing || (name == discover.ModuleModeset && !r.wantsGraphics())
	})
}

func (r *request) wantsGraphics() bool {
	return slices.ContainsFunc(splitList(r.env["NVIDIA_DRIVER_CAPABILITIES"]), func(capability string) bool {
		return containsFold([]string{"all", "graphics", "display"}, capability)
	})
}

// awaitModules returns an error if one of the modules is about to be loaded. Its nodes cannot be added later.
func (s Snapshot) awaitModules(needed []discover.ModuleName) error {
	var coming []string
	for _, name := range needed {
		if s.MissingModules[name] == nil {
			coming = append(coming, string(name))
		}
	}
	if coming == nil {
		return nil
	}
	loading := &discover.Error{Cause: "the host is loading " + strings.Join(coming, " and ") + " for it", Fix: "the kubelet tries again in a moment"}
	return loading.Matching(errLoading)
}

// lacks says what it costs that a module is not loaded, and why it stays so.
func (s Snapshot) lacks(name discover.ModuleName, cost string) error {
	lack := &discover.Error{Cause: fmt.Sprintf("%s, as the %s module is not loaded", cost, name), Fix: "load it on the host"}
	if obstacle := s.MissingModules[name]; obstacle != nil {
		why := problem.Of(obstacle)
		lack.Cause, lack.Fix = lack.Cause+", and "+why.Cause, why.Fix
	}
	return lack
}

func (s Snapshot) lacksUVM() error { return s.lacks(discover.ModuleUVM, "CUDA cannot work") }
