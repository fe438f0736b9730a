package hook

import (
	"path"
	"slices"

	"nri-nvidia-driver/internal/driver/layout"
)

// registry says where one loader looks. Its key in registries is its directory under each root.
type registry struct {
	// search returns its roots, and the one that gets our manifest unless the container has a better place.
	search func(c *container) (home string, roots []string)
	// Each of the variables in instead replaces the search, and besides adds to it.
	instead []string
	besides string
	// severalKinds is set where NVIDIA has a manifest for each of several libraries.
	severalKinds bool
}

var registries = map[string]registry{
	"vulkan/icd.d": {
		search: vulkanRoots, instead: []string{"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}, besides: "VK_ADD_DRIVER_FILES",
	},
	"vulkan/implicit_layer.d": {
		search: vulkanRoots, instead: []string{"VK_IMPLICIT_LAYER_PATH"}, besides: "VK_ADD_IMPLICIT_LAYER_PATH",
	},
	"glvnd/egl_vendor.d": {
		search:  fixedRoots("/etc", "/usr/share"),
		instead: []string{"__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"},
	},
	"egl/egl_external_platform.d": {
		search: fixedRoots("/etc", "/usr/share"), severalKinds: true,
		instead: []string{"__EGL_EXTERNAL_PLATFORM_CONFIG_FILENAMES", "__EGL_EXTERNAL_PLATFORM_CONFIG_DIRS"},
	},
	"OpenCL/vendors": {search: fixedRoots("/etc"), instead: []string{"OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"}},
}

func fixedRoots(roots ...string) func(*container) (string, []string) {
	return func(*container) (string, []string) { return roots[len(roots)-1], roots }
}

func vulkanRoots(c *container) (home string, roots []string) {
	or := func(variable string, defaults ...string) []string {
		if dirs := c.pathsIn(variable); dirs != nil {
			return dirs
		}
		return defaults
	}
	user, config := c.homeDir(), or("XDG_CONFIG_DIRS", "/etc/xdg")
	home, builtIn := "/etc", []string{"/etc"}
	if c.hasNixStore() {
		// Nix's loader has that in place of /etc, and the image may have a loader of each kind.
		if home, builtIn = config[0], []string{layout.NixDriverDir + "/share"}; c.builtInDirs(c.machine) != nil {
			builtIn = append(builtIn, "/etc")
		}
	}
	return home, slices.Concat(or("XDG_CONFIG_HOME", path.Join(user, ".config")), or("XDG_DATA_HOME", path.Join(user, ".local/share")),
		config, builtIn, or("XDG_DATA_DIRS", "/usr/local/share", "/usr/share"))
}
