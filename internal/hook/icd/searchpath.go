package icd

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
)

// searchRules say where one loader looks.
type searchRules struct {
	// roots are nil for Vulkan, which follows the XDG variables.
	roots []string
	// Each variable in overrides replaces the search, and additive adds to it.
	overrides []string
	additive  string
	// severalKinds is set where NVIDIA has a manifest for each of several libraries.
	severalKinds bool
}

// loaders has the rules by the loader's directory under each root.
var loaders = map[string]searchRules{
	"vulkan/icd.d": {
		overrides: []string{"VK_DRIVER_FILES", "VK_ICD_FILENAMES"}, additive: "VK_ADD_DRIVER_FILES",
	},
	"vulkan/implicit_layer.d": {
		overrides: []string{"VK_IMPLICIT_LAYER_PATH"}, additive: "VK_ADD_IMPLICIT_LAYER_PATH",
	},
	"glvnd/egl_vendor.d": {
		roots:     []string{"/etc", "/usr/share"},
		overrides: []string{"__EGL_VENDOR_LIBRARY_FILENAMES", "__EGL_VENDOR_LIBRARY_DIRS"},
	},
	"egl/egl_external_platform.d": {
		roots: []string{"/etc", "/usr/share"}, severalKinds: true,
		overrides: []string{"__EGL_EXTERNAL_PLATFORM_CONFIG_FILENAMES", "__EGL_EXTERNAL_PLATFORM_CONFIG_DIRS"},
	},
	"OpenCL/vendors": {roots: []string{"/etc"}, overrides: []string{"OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"}},
}

// IsManifest reports whether a path under the driver's share directory is a manifest.
func IsManifest(name string) bool { return loaders[path.Dir(name)].overrides != nil }

// searchRoots returns the loader's roots, and the one that gets our manifest unless the container has a better place.
func (m *manifest) searchRoots() (preferred string, roots []string) {
	if m.roots != nil {
		return m.roots[len(m.roots)-1], m.roots
	}
	or := func(variable string, defaults ...string) []string {
		if dirs := m.EnvPaths(variable); dirs != nil {
			return dirs
		}
		return defaults
	}
	home, config := m.homeDir(), or("XDG_CONFIG_DIRS", "/etc/xdg")
	preferred, builtIn := "/etc", []string{"/etc"}
	if m.HasNixStore() {
		// Nix's loader searches Nix's driver directory in place of /etc, and the image may have a loader of each kind.
		preferred, builtIn = config[0], []string{layout.NixDriverDir + "/share"}
		if m.BuiltInDirs(m.Machine) != nil {
			builtIn = append(builtIn, "/etc")
		}
	}
	return preferred, slices.Concat(or("XDG_CONFIG_HOME", path.Join(home, ".config")), or("XDG_DATA_HOME", path.Join(home, ".local/share")),
		config, builtIn, or("XDG_DATA_DIRS", "/usr/local/share", "/usr/share"))
}

// homeDir returns the program's HOME, which the runtime takes from the image if the pod sets none.
func (m *manifest) homeDir() string {
	if named := m.EnvPaths("HOME"); named != nil {
		return named[0]
	}
	users, _ := m.Image.ReadFile("/etc/passwd", container.MaxConfigSize)
	user := strconv.FormatUint(uint64(m.Spec.Process.User.UID), 10)
	for line := range strings.Lines(string(users)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[2] == user {
			return path.Join("/", fields[5])
		}
	}
	return "/"
}
