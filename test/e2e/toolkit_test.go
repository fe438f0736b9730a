//go:build node

package e2e

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

// difference explains the files, names in the cache and variables that match a pattern.
type difference struct{ pattern, reason string }

var writtenByBoth = []difference{
	{`^/etc/ld.so.(cache$|conf.d/)`, "each names its own directories"},
	{`/10-container.conf$`, "the same profile is laid out otherwise"},
	{`/nvidia-drm-outputclass.conf$`, "the host's may name the host's module directories, so we write our own"},
	{`/run/nvidia-[a-z]+/socket$`, "ours are under /var/run, where the driver looks, even in an image like this that does not link it to /run"},
}

var onlyTheToolkits = []difference{
	{`^/usr/lib/firmware/`, "the kernel reads firmware from the host, never from a container"},
	{`^ld-linux`, "it adds /lib64 to the search, which this image's own ldconfig does not"},
	{`^\$NVIDIA_CTK_LIBCUDA_DIR`, "it tells a nested toolkit where the host keeps its libraries, and ours are in the usual place"},
	{`^\$NVIDIA_VISIBLE_DEVICES=void|^/var/run/nvidia-container-devices/void`, "these keep NVIDIA's runtime from injecting again, and our hook gives way to it instead"},
}

var onlyOurs = []difference{
	{`^` + mounted + `/`, "the driver is one mount, and all else leads there"},
	{`^/usr/local/nvidia/lib64|^/run/opengl-driver/`, "images for GKE and from Nix look there"},
	{`libnvidia-api.so.1$`, "it is a part of the driver with no version in its name"},
	{`(libnvidia-nvvm|libvdpau_nvidia).so$`, "NVIDIA's installer makes these links, and Debian leaves them out"},
	{`/vdpau/libvdpau_nvidia.so.1$`, "libvdpau looks there first"},
	{`/nvidia/wine/`, "Proton needs them for DLSS"},
	{`/nvidia-application-profiles-.*-rc$`, "it has the driver's settings for known programs"},
}

// inventory maps each file of a container to its type and size, and has each name in its cache and each variable.
func inventory(n *node.Node, c node.Container) map[string]string {
	c.Script = `find -L $(find / -path /proc -prune -o -path /sys -prune -o ! -type d -print) -maxdepth 0 -printf '%p %y%s\n' 2>/dev/null || true
		ldconfig -p | sed -n 's/^\t\([^ ]*\) .*/\1 cached/p'; env | sed -n 's/^NVIDIA.*/$& set/p'`
	c = c.WithEnv("NVIDIA_DRIVER_CAPABILITIES=all")
	found := map[string]string{}
	for line := range strings.Lines(n.RunOnceResolved(c).OK().Output) {
		name, kind, _ := strings.Cut(strings.TrimSpace(line), " ")
		found[name] = kind
	}
	return found
}

// prepareDebian adds to Debian's packages what a running host has.
func prepareDebian(n *node.Node) {
	n.Link("../"+path.Base(n.Kernel.AddDRM(0)), "/dev/dri/by-path/pci-"+node.BusID(0)+"-render")
	n.Link("../card0", "/dev/dri/by-path/pci-"+node.BusID(0)+"-card")
	listenAsDaemons(n)
	// The toolkit describes a GPU's graphics only if NVML answers.
	nvml := n.Glob(node.Debian.Lib + "/libnvidia-ml.so.*.*")[0]
	version := strings.TrimPrefix(path.Base(nvml), "libnvidia-ml.so.")
	n.Copy(node.DriverFile(node.Version, "libnvidia-ml.so.1"), nvml)
	n.Kernel.SteerNVML("version " + version)
	n.Write("/lib/firmware/nvidia/"+version+"/gsp_ga10x.bin", "firmware")
	// Debian's alternatives make these.
	for link, target := range map[string]string{
		"/usr/lib/xorg/modules/drivers/nvidia_drv.so":                        "/usr/lib/nvidia/current/nvidia_drv.so",
		"/usr/lib/xorg/modules/extensions/libglxserver_nvidia.so." + version: "/usr/lib/nvidia/current/libglxserver_nvidia.so." + version,
		"/usr/share/X11/xorg.conf.d/nvidia-drm-outputclass.conf":             "/etc/nvidia/current/nvidia-drm-outputclass.conf",
		"/usr/share/nvidia/nvoptix.bin":                                      node.Debian.Lib + "/nvoptix.bin",
		"/usr/bin/nvidia-debugdump":                                          "/usr/lib/nvidia/current/nvidia-debugdump",
	} {
		n.Link(target, link)
	}
}

func TestEachDifferenceFromTheToolkitHasAReason(t *testing.T) {
	node.Test(t, node.Config{Host: node.RealDebian, Needs: []string{"debian", "toolkit"}, Prepare: prepareDebian}, func(n *node.Node) {
		n.GenerateToolkitSpec("/run/cdi/peer.json")
		theirs := inventory(n, node.Container{CDIDevices: []string{"peer.nvidia.com/gpu=" + gpu0}})
		ours := inventory(n, node.Container{Devices: []string{"/dev/nvidia0"}})
		if len(theirs) < 100 || theirs["/etc/vulkan/icd.d/nvidia_icd.json"] == "" {
			t.Fatalf("the toolkit served only %v", theirs)
		}
		// The toolkit keeps the host's directories. Each such file must be in the usual one of ours.
		for file, kind := range maps.Clone(theirs) {
			if usual := usualPlace.Replace(file); ours[file] == "" && usual != file {
				delete(theirs, file)
				theirs[usual] = kind
			}
		}
		requireReasons(t, "the toolkit", theirs, ours, slices.Concat(writtenByBoth, onlyTheToolkits))
		requireReasons(t, "we", ours, theirs, slices.Concat(writtenByBoth, onlyOurs))
	})
}

var usualPlace = strings.NewReplacer(node.Debian.Lib, imageLibDir, "/usr/lib/nvidia/current/nvidia-", "/usr/bin/nvidia-", "/usr/sbin/nvidia-", "/usr/bin/nvidia-")

func requireReasons(t *testing.T, who string, has, other map[string]string, differences []difference) {
	matched := map[difference]int{}
	for _, name := range slices.Sorted(maps.Keys(has)) {
		if has[name] == other[name] {
			continue
		}
		if i := slices.IndexFunc(differences, func(d difference) bool { return regexp.MustCompile(d.pattern).MatchString(name) }); i >= 0 {
			matched[differences[i]]++
		} else {
			t.Errorf("only %s gave %s (%s against %q)", who, name, has[name], other[name])
		}
	}
	for _, d := range differences {
		if t.Logf("only %s: %d of %s, as %s", who, matched[d], d.pattern, d.reason); matched[d] == 0 {
			t.Errorf("nothing matches %s any more", d.pattern)
		}
	}
}
