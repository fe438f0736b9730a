// Package presence is the one rule for whether a container has a driver.
//
// [InSpec] goes by the container's spec, which is all that there is before it starts.
// [Host.Inspect] looks into a running one, and also finds a driver that came by another way.
package presence

import (
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
)

type Hook struct {
	Path string
	Args []string
}

// InSpec reports whether a container's hooks and mount points give it a driver, ours or the toolkit's.
// A library without the toolkit's hook was mounted by hand, and is only a part of one. The hook
// without a library is the legacy one, which NVIDIA's runtime adds to every container.
func InSpec(hooks []Hook, mountPoints []string) bool {
	isOurs := func(hook Hook) bool { return layout.InstalledBy(hook.Args) != "" }
	return slices.ContainsFunc(hooks, isOurs) ||
		slices.ContainsFunc(hooks, Hook.IsToolkits) && slices.ContainsFunc(mountPoints, isToolkitMount)
}

// IsToolkits reports whether the hook is from a CDI spec of NVIDIA's, or is the legacy one.
func (h Hook) IsToolkits() bool {
	return slices.Contains(h.Args, "update-ldcache") || slices.Contains(h.Args, "create-symlinks") ||
		strings.HasPrefix(path.Base(h.Path), "nvidia-container-")
}

// isToolkitMount is true of a driver library under its full version, as the toolkit mounts each.
func isToolkitMount(mountPoint string) bool {
	stem, version, _ := strings.Cut(path.Base(mountPoint), ".so.")
	return (stem == "libcuda" || strings.HasPrefix(stem, "libnvidia-")) && strings.Contains(version, ".")
}

// isCoreLibrary reports whether a path names libcuda or NVML. Either one makes a driver.
func isCoreLibrary(file string) bool {
	stem, _, isLibrary := strings.Cut(path.Base(file), ".so")
	return isLibrary && slices.Contains(coreLibraries, stem)
}

var coreLibraries = []string{"libcuda", "libnvidia-ml"}
