package discover

import (
	"os"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
)

// leftOut says why containers do not get a file. A pattern is matched against "SYSTEM: PATH".
var leftOut = []struct{ pattern, reason string }{
	{`/lib(EGL|GL|GLESv1_CM|GLESv2|GLX|GLdispatch|OpenGL|OpenCL)\.so\.`, "the vendor-neutral loaders belong to the image, whose other drivers use them too"},
	{`/lib[cm]\.so\.6$`, "the image has its own libc"},
	{`/(libnvidia-container(-go)?\.so\..*|nvidia-ctk)$`, "it is of NVIDIA's toolkit, and not of the driver"},
	{`/firmware/nvidia/`, "the kernel reads firmware from the host"},
	{`/(nvidia-settings|libnvidia-(gtk[23]|wayland-client)\.so\..*|.*-key-documentation)$`, "the control panel is for the host's desktop, and needs its GTK"},
	{`/nvidia-(installer|modprobe|ngx-updater|bug-report\.sh)$`, "it changes or examines the host"},
	{`/(nvidia-powerd|nv-fabricmanager|nvswitch-audit)$`, "it manages the whole machine's power or switches"},
	{`/sandboxutils-filelist\.json$`, "it tells container tools which of the host's files to take"},
	{`^Flatcar (nvidia.service|bakery): .*/(libglxserver_nvidia\.so\..*|nvidia-xconfig)$`, "the service installs no X driver for it to work with"},
	{`^Flatcar bakery: /opt/nvidia/.*/usr/lib64/`, "the same file is taken from the overlay on /usr"},
	{`^Bottlerocket: .*/egl_external_platform.d/`, "the system ships this manifest without its library"},
}

func eachRealHost(t *testing.T, test func(t *testing.T, system hosttest.System, root string, installed []string, install *Install)) {
	for _, system := range hosttest.Systems {
		for _, version := range system.Versions {
			t.Run(system.Name+" "+version, func(t *testing.T) {
				root, installed := system.Install(t, version)
				test(t, system, root, installed, installAt(t, root, version))
			})
		}
	}
}

func installAt(t *testing.T, root, version string) *Install {
	t.Helper()
	host, err := Open(Options{HostRoot: root})
	Must(t, err)
	defer host.Close()
	install, err := host.Install(version)
	Must(t, err)
	return install
}

func TestEachFileOfARealHostIsServedOrLeftOutForAReason(t *testing.T) {
	patterns, matched := make([]*regexp.Regexp, len(leftOut)), make([]int, len(leftOut))
	for i, rule := range leftOut {
		patterns[i] = regexp.MustCompile(rule.pattern)
	}
	eachRealHost(t, func(t *testing.T, system hosttest.System, root string, installed []string, install *Install) {
		served := map[string]bool{}
		for _, file := range slices.Concat(install.Programs, install.Libraries, install.Data, install.Desktop) {
			served[root+file.Source] = true
		}
		for _, file := range installed {
			source, err := filepath.EvalSymlinks(root + file)
			Must(t, err)
			i := slices.IndexFunc(patterns, func(pattern *regexp.Regexp) bool { return pattern.MatchString(system.Name + ": " + file) })
			switch {
			case i < 0 && !served[source]:
				t.Errorf("%s is left out for no reason", file)
			case i >= 0 && served[source]:
				t.Errorf("%s is served, though %s", file, leftOut[i].reason)
			case i >= 0:
				matched[i]++
			}
		}
		if install.Root != system.Root || install.Partial || len(install.Warnings)+len(install.Unknown) > 0 {
			t.Errorf("under %s, partial %t, with warnings %q and unknown files %q", install.Root, install.Partial, install.Warnings, install.Unknown)
		}
	})
	for i, rule := range leftOut {
		if t.Logf("%d of %s, as %s", matched[i], rule.pattern, rule.reason); matched[i] == 0 {
			t.Errorf("nothing matches %s any more", rule.pattern)
		}
	}
}

func TestEachRealHostHasManifestsThatLeadToItsLibraries(t *testing.T) {
	named := regexp.MustCompile(`lib\w[\w-]*\.so[.\d]*`)
	eachRealHost(t, func(t *testing.T, _ hosttest.System, _ string, _ []string, install *Install) {
		var found []string
		for _, file := range install.Data {
			for _, library := range named.FindAllString(string(file.Content), -1) {
				if _, served := install.Library(library); !served {
					t.Errorf("%s names %s", file.Name, library)
				}
				found = append(found, path.Base(file.Name))
			}
		}
		for _, want := range []string{"nvidia_icd.json", "10_nvidia.json", "nvidia.icd"} {
			if !slices.Contains(found, want) {
				t.Errorf("there is no %s among %v", want, found)
			}
		}
	})
}

func TestRealHostGivesTheSameFilesWithoutItsLoaderCache(t *testing.T) {
	eachRealHost(t, func(t *testing.T, _ hosttest.System, root string, _ []string, with *Install) {
		Must(t, os.RemoveAll(root+ldcache.Path))
		if without := installAt(t, root, strings.TrimPrefix(with.NVML().Name, "libnvidia-ml.so.")); !reflect.DeepEqual(with, without) {
			t.Errorf("with it, %v under %s; without, %v under %s", names(with.Data), with.Root, names(without.Data), without.Root)
		}
	})
}
