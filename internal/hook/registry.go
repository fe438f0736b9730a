package hook

import "slices"

// registry says where one loader looks. Its key in registries is its directory under each root.
type registry struct {
	// home is the root for our manifest, unless the container has a better place.
	home  string
	roots func(c *container) []string
	// Each of the variables in instead replaces the search, and besides adds to it.
	instead []string
	besides string
	// severalKinds is set where NVIDIA has a manifest for each of several libraries.
	severalKinds bool
}

var registries = map[string]registry{
	"vulkan/icd.d": {
		home: "/etc", roots: xdgRoots, instead: []string{"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}, besides: "VK_ADD_DRIVER_FILES",
	},
	"vulkan/implicit_layer.d": {
		home: "/etc", roots: xdgRoots, instead: []string{"VK_IMPLICIT_LAYER_PATH"}, besides: "VK_ADD_IMPLICIT_LAYER_PATH",
	},
	"glvnd/egl_vendor.d": {
		home: "/usr/share", roots: fixedRoots("/etc", "/usr/share"),
		instead: []string{"__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"},
	},
	"egl/egl_external_platform.d": {
		home: "/usr/share", roots: fixedRoots("/etc", "/usr/share"), severalKinds: true,
		instead: []string{"__EGL_EXTERNAL_PLATFORM_CONFIG_FILENAMES", "__EGL_EXTERNAL_PLATFORM_CONFIG_DIRS"},
	},
	"OpenCL/vendors": {home: "/etc", roots: fixedRoots("/etc"), instead: []string{"OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"}},
}

func fixedRoots(roots ...string) func(*container) []string {
	return func(*container) []string { return roots }
}

func xdgRoots(c *container) []string {
	or := func(variable string, defaults ...string) []string {
		if dirs := c.pathsIn(variable); dirs != nil {
			return dirs
		}
		return defaults
	}
	return slices.Concat(or("XDG_CONFIG_HOME"), or("XDG_CONFIG_DIRS", "/etc/xdg"), []string{"/etc"},
		or("XDG_DATA_HOME"), or("XDG_DATA_DIRS", "/usr/local/share", "/usr/share"))
}
