//go:build node

package e2e

// A container that was allotted no GPU starts as it would without us. One that was works, or fails with our message.

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/ldcache"
	"nri-nvidia-driver/test/fixture/elftest"
	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/oci"
)

const (
	// state prints whether the container has a whole driver or none. A part of one fails it.
	state = `if test -e ` + libDir + `; then probe load libcuda.so.1 libnvidia-ml.so.1; echo "has a driver"
		else ! probe load libcuda.so.1 && test ! -L /usr/bin/nvidia-smi && test ! -L /usr/local/nvidia/lib64 && echo "has none"; fi;`
	leftOut = "without the driver in a root"
)

func declining(script string) node.Container {
	return node.Container{Script: script, Env: []string{"NVIDIA_VISIBLE_DEVICES=none"}}
}

// requireHarmless runs a container with and without a GPU, and reports whether the first got the driver.
func requireHarmless(n *node.Node, what string, c node.Container) (served bool) {
	n.Helper()
	reports := strings.Count(n.Plugin.Log(), leftOut) + strings.Count(n.Plugin.Log(), "outcome=unserved")
	c.Script = state + c.Script
	result := n.Run(c.WithEnv("NVIDIA_VISIBLE_DEVICES=none"))
	if result.Code != 0 {
		n.Fatalf("%s, with no GPU:\n%s", what, result.Output)
	}
	if served = strings.Contains(result.Output, "has a driver"); !served {
		n.Eventually("the report on "+what, func() bool {
			return strings.Count(n.Plugin.Log(), leftOut)+strings.Count(n.Plugin.Log(), "outcome=unserved") > reports
		})
	}
	c.Devices, c.Script = []string{"/dev/nvidia0"}, c.Script+"cuda-check"
	if result = n.Run(c); (result.Code == 0) != served || (!served && !strings.Contains(result.Output, "nri-nvidia-")) {
		n.Fatalf("%s, with a GPU (served without: %t):\n%s", what, served, result.Output)
	}
	return served
}

func TestCoreMountPointIsNeverMadeInAVolume(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		// The image links /lib to /usr/lib, so the volume must bring its libraries.
		n.Must(os.CopyFS("/var/lib/volume", os.DirFS(node.Tools+"/roots/image/usr/lib")))
		before := treeState(n, "/var/lib/volume")
		for _, readOnly := range []bool{true, false} {
			c := node.Container{Mounts: map[string]string{"/lib": "/var/lib/volume"}, ReadOnlyMounts: readOnly}
			if requireHarmless(n, "a volume at /lib", c) || treeState(n, "/var/lib/volume") != before {
				t.Errorf("the volume has %v", n.Glob("/var/lib/volume/*"))
			}
		}
		n.Plugin.Await("into the volume at")

		agent := node.Validator("")
		agent.Mounts = map[string]string{"/lib": "/var/lib/volume"}
		n.Exec(n.Background(agent), "cat /dev/nri-nvidia-driver.error").OK(`the volume at "/lib"`)
		n.Eventually("doctor to name it", func() bool { return strings.Contains(doctor(n).Output, "mount that elsewhere") })
	})
}

func TestOddContainersStart(t *testing.T) {
	node.Test(t, node.Config{Runtime: "runc", Needs: []string{"conda"}}, func(n *node.Node) {
		for _, owned := range []string{"/usr/local", "/usr/share"} {
			image := n.Image(func(dir string) { n.Mkdir(dir + owned); n.Must(os.Chown(dir+owned, oci.Unmapped, oci.Unmapped)) })
			if !requireHarmless(n, owned+" of an unmapped user", node.Container{Image: image, UserNamespace: true}) {
				t.Errorf("an optional file in %s kept the driver out", owned)
			}
		}
		if !requireHarmless(n, "nvidia-smi as a directory", node.Container{Image: n.Image(func(dir string) { n.Mkdir(dir + "/usr/bin/nvidia-smi") })}) {
			t.Error("that kept the driver out")
		}
		baked := n.Image(func(dir string) {
			n.Copy(node.DriverFile(node.OlderVersion, "libnvidia-ml.so.1"), dir+"/usr/local/lib/libnvidia-ml.so.1")
			n.Must(os.Chown(dir+"/usr/local/lib", oci.Unmapped, oci.Unmapped))
		})
		if requireHarmless(n, "a baked library that must stay", node.Container{Image: baked, UserNamespace: true}) {
			t.Error("it has two drivers")
		}
		base := node.Tools + "/roots/image"
		covered := node.Container{ReadOnlyMounts: true, Mounts: map[string]string{
			ldcache.Path: base + ldcache.Path, imageLibDir: base + imageLibDir, "/lib64": base + "/lib64",
		}}
		if requireHarmless(n, "volumes over every route", covered) {
			t.Error("it has a driver")
		}
		n.Mkdir("/var/lib/empty")
		n.Kernel.AddDRM(0)
		n.Plugin.Stop(unix.SIGTERM)
		n.Plugin = n.StartPlugin(trusting...)
		sealed := asks("all", "nvidia-smi")
		sealed.Mounts, sealed.ReadOnlyMounts = map[string]string{"/dev/dri": "/var/lib/empty"}, true
		n.Run(sealed).OK(gpu0)
	})
}

func TestNoFileOfTheImagesOwnIsOverwritten(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		own := []string{"/app/nvidia-models.json", "/app/nvidia.json", "/app/10_nvidia.json", "/app/nvidia-notes.icd", "/.nvidia-params"}
		c := declining("cat "+strings.Join(own, " ")).From(n.Image(func(dir string) {
			for _, file := range own {
				n.Write(dir+file, `{"models": "`+file+`"}`)
			}
		})).WithEnv("__EGL_VENDOR_LIBRARY_DIRS=/app", "VK_DRIVER_FILES=/app/nvidia-models.json", "OCL_ICD_VENDORS=/app")
		n.Run(c).OK(own...).Lacks("library_path")

		const link, profile = "/app/nvidia-config.json", "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf"
		n.Run(node.Workload("test -L " + link + "; cat " + profile).WithEnv("VK_DRIVER_FILES=" + link).From(n.Image(func(dir string) {
			n.Link("/later/config.json", dir+link)
			n.Write(dir+profile, "its own")
		}))).OK("its own")
	})
}

// shrinkDisk leaves a created container room for so many more files, by mounting a tmpfs on its writable layer.
func shrinkDisk(n *node.Node, files int) (undo func()) {
	layers := n.Glob("/var/lib/containerd/*overlayfs/snapshots/*")
	layer := slices.MaxFunc(layers, func(a, b string) int {
		first, _ := strconv.Atoi(path.Base(a))
		second, _ := strconv.Atoi(path.Base(b))
		return first - second
	})
	n.Mount(layer, 0, fmt.Sprint("nr_inodes=", files))
	n.Mkdir(layer + "/fs")
	n.Mkdir(layer + "/work")
	return func() { n.Must(unix.Unmount(layer, unix.MNT_DETACH)) }
}

func TestDiskThatFillsAtAnyStepFailsOnlyAnAllottedContainer(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		run := func(c node.Container, files int) node.Result {
			request := n.Request(c)
			id := n.CreateFrom(request)
			defer n.Remove(id)
			defer shrinkDisk(n, files)()
			if err := n.Begin(id); err != nil {
				return node.Result{Output: err.Error(), Code: -1}
			}
			return n.Wait(id)
		}
		// The runtime itself needs some.
		least := 4
		for run(node.Container{Script: "true"}, least).Code != 0 {
			least++
		}
		outcomes := map[bool]int{}
		for files := least; outcomes[true] < 3; files += 1 + (files-least)/6 {
			result := run(declining(state+"probe load libdcgm.so.4"), files)
			if outcomes[strings.Contains(result.Output, "has a driver")]++; result.Code != 0 {
				t.Fatalf("with room for %d files:\n%s", files, result.Output)
			}
			if result = run(node.Workload("cuda-check"), files); result.Code != 0 && !strings.Contains(result.Output, "must be writable and have room") {
				t.Fatalf("with a GPU and room for %d files:\n%s", files, result.Output)
			}
		}
		if t.Log(outcomes); outcomes[false] == 0 {
			t.Error("the disk was never full")
		}
	})
}

func TestImageThatIsTooLargeForItsMemoryStartsWithout(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		image := n.Image(func(dir string) { n.Write(dir+ldcache.Path, string(largeCache(15<<20))) })
		request := n.Request(declining(state).From(image))
		request.Config.Linux.Resources = node.MemoryLimit(24 << 20)
		id, err := n.Launch(request)
		n.Must(err)
		n.Wait(id).OK("has none")
		n.Plugin.Await("raise the container's memory limit")

		crowded := n.Image(func(dir string) {
			for i := range 45_000 {
				n.Write(fmt.Sprint(dir, imageLibDir, "/", strings.Repeat("n", 240), i), "")
			}
		})
		for image, limit := range map[string]int64{crowded: 16 << 20, node.BaseImage: 12 << 20} {
			request = n.Request(declining(state).From(image))
			request.Config.Linux.Resources = node.MemoryLimit(limit)
			id, err = n.Launch(request)
			n.Must(err)
			n.Wait(id).OK("has none")
		}
	})
}

func TestStatedLimitsOfFilesAndOfTheCacheAreTrue(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Run(node.Workload("cuda-check").From(n.Image(func(dir string) {
			for i := range 70_000 {
				n.Write(fmt.Sprint(dir, imageLibDir, "/", i), "")
			}
		}))).OK()

		long := n.Image(func(dir string) {
			deep, library := "/opt/"+strings.Repeat(strings.Repeat("d", 240)+"/", 4), string(elftest.Library{}.Bytes())
			n.Write(dir+"/etc/ld.so.conf.d/deep.conf", deep)
			for i := range 20_000 {
				n.Write(fmt.Sprint(dir, deep, "lib", strings.Repeat("n", 230), i, ".so"), library)
			}
		})
		n.Run(node.Workload("true").From(long)).Fails(`bring "/etc/ld.so.cache" over the limit of 16777216 bytes`)
		n.Run(declining(state).From(long)).OK("has none")
	})
}

// randomContainer has volumes, links, owners and variables at the places that the hook touches.
func randomContainer(n *node.Node, random *rand.Rand) (c node.Container, own []string) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	dirs := []string{"/usr/local", "/usr/local/nvidia", "/usr/share", "/usr/share/glvnd", "/etc/vulkan", "/etc/ld.so.conf.d", "/etc/OpenCL",
		"/run", "/var/run", "/var", "/var/run/nvidia-fabricmanager/state", mounted + "/more", "/tmp/x", "/app", "/data", mounted, "/opt/app/lib"}
	c.UserNamespace, c.ReadOnlyRoot, c.Mounts = random.IntN(3) == 0, random.IntN(3) == 0, map[string]string{}
	c.Image = wholeImage(n, func(root string, _ func(...string)) {
		n.Mkdir(root + "/data")
		for _, name := range []string{"nvidia-models.json", "libnvidia-own.so.1", "nvidia.icd"} {
			own = append(own, "/app/"+name)
			n.Write(root+"/app/"+name, "{} own")
		}
		for range random.IntN(4) {
			switch dir := pick(dirs...); {
			case dir == "/app" || dir == "/data" || !isPlain(root, path.Dir(dir)):
			case random.IntN(4) == 0:
				n.Must(os.RemoveAll(root + dir))
				n.Write(root+dir, "own")
			default:
				n.Must(os.RemoveAll(root + dir))
				n.Link(pick("/data", "/data", "/app", "/nowhere", path.Base(dir)), root+dir)
			}
		}
		for range random.IntN(3) {
			if dir := pick("/usr/local", "/usr/share", "/etc/ld.so.conf.d", "/app", "/usr/bin", "/usr/lib", imageLibDir); isPlain(root, dir) {
				n.Must(os.Lchown(root+dir, oci.Unmapped, oci.Unmapped))
			}
		}
		for range random.IntN(3) {
			// The runtime itself must be able to make the mount point.
			if dir := pick(append(dirs, "/data", "/data")...); dir != "/app" && isPlain(root, dir) {
				c.Mounts[dir] = canary
			}
		}
	})
	for outer := range c.Mounts {
		maps.DeleteFunc(c.Mounts, func(inner, _ string) bool { return strings.HasPrefix(inner, outer+"/") })
	}
	// A user namespace would need the kubelet's mapping of them.
	c.UserNamespace, c.ReadOnlyMounts = c.UserNamespace && len(c.Mounts) == 0, random.IntN(2) == 0
	for range random.IntN(4) {
		c = c.WithEnv(pick("LD_LIBRARY_PATH", "__EGL_VENDOR_LIBRARY_DIRS", "__EGL_VENDOR_LIBRARY_FILENAMES", "VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES",
			"OCL_ICD_VENDORS", "XDG_DATA_DIRS", "GBM_BACKENDS_PATH", "HOME") + "=" + pick(append(own, "/app", "/app", pick(dirs...))...))
	}
	return c.WithEnv("NVIDIA_DRIVER_CAPABILITIES=" + pick("all", "compute")), own
}

// isPlain makes a directory under a root, unless a link or a file is in the way.
func isPlain(root, dir string) bool {
	if dir == "/" {
		return true
	}
	if !isPlain(root, path.Dir(dir)) {
		return false
	}
	_ = os.Mkdir(root+dir, 0o755)
	info, err := os.Lstat(root + dir)
	return err == nil && info.IsDir()
}

func TestRandomImagesWithVolumesLinksOwnersAndVariablesComeToNoHarm(t *testing.T) {
	prepare := func(n *node.Node) { desktopFiles(n); listenAsDaemons(n) }
	node.Test(t, node.Config{Prepare: prepare, Flags: withMPS, Runtime: "runc", Needs: []string{"conda"}}, func(n *node.Node) {
		n.Write(canary+"/file", "the host's")
		before, mounts, outcomes := treeState(n, canary), n.Mounts(), map[bool]int{}
		for seed := range uint64(node.Soak(40)) {
			c, own := randomContainer(n, rand.New(rand.NewPCG(seed, 1)))
			c.Script = "for file in " + strings.Join(own, " ") + `; do test "$(cat $file)" = "{} own"; done;`
			for dir := range c.Mounts {
				c.Script += "test -s " + dir + "/file;"
			}
			outcomes[requireHarmless(n, fmt.Sprintf("seed %d (%v, %v)", seed, c.Mounts, c.Env), c)]++
			if requireMounts(n, mounts); treeState(n, canary) != before {
				t.Fatalf("seed %d changed a volume:\n%s", seed, treeState(n, canary))
			}
		}
		if t.Logf("%d were served, and %d not", outcomes[true], outcomes[false]); outcomes[true] == 0 || outcomes[false] == 0 {
			t.Error("that proves too little")
		}
	})
}
