//go:build node

package e2e

// Specs that NVIDIA's code writes from our driver root, as its device plugin and DRA driver do.

import (
	"encoding/json"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/test/node"
)

const (
	operatorRoot = "/run/nvidia/driver"
	toolkitHook  = node.Tools + "/toolkit/nvidia-cdi-hook"
)

// describe has the toolkit write a spec of the kind VENDOR/gpu, or of another mode's class.
func describe(n *node.Node, vendor, root, hook string, flags ...string) (spec specs.Spec) {
	n.Helper()
	file := "/run/cdi/" + vendor + ".json"
	n.Command(node.Tools+"/toolkit/nvidia-ctk", append([]string{"cdi", "generate", "--mode=nvml", "--vendor=" + vendor, "--output=" + file,
		"--driver-root=" + root, "--dev-root=/", "--nvidia-cdi-hook-path=" + hook, "--disable-hook=disable-device-node-modification"}, flags...)...).OK()
	n.Must(json.Unmarshal([]byte(n.Read(file)), &spec))
	return spec
}

func TestEachDifferenceFromTheToolkitOnTheHostsRootHasAReason(t *testing.T) {
	node.Test(t, node.Config{Host: node.RealDebian, Needs: []string{"debian", "toolkit"}, Prepare: prepareDebian}, func(n *node.Node) {
		described := func(root string) map[string]string {
			edits, found := describe(n, "example.com", root, toolkitHook).ContainerEdits, map[string]string{}
			for _, mount := range edits.Mounts {
				// The roots keep libraries and programs in other directories.
				name := path.Base(mount.ContainerPath)
				if name == "socket" {
					name = mount.ContainerPath
				}
				found[name] = "mounted"
			}
			for _, device := range edits.DeviceNodes {
				found[device.Path] = "node"
			}
			return found
		}
		hosts := described("/")
		if len(hosts) < 30 || hosts[persistenced] == "" {
			t.Fatalf("the host's root gave only %v", hosts)
		}
		requireReasons(t, "the host's root", hosts, described(operatorRoot), []difference{
			{`^gsp_.*\.bin$`, "the kernel reads firmware from the host, never from a container"},
		})
	})
}

func TestSpecsFromOurRootHaveTheDaemonsSockets(t *testing.T) {
	var socket int
	prepare := func(n *node.Node) {
		socket = listen(n, persistenced, 143)
		listen(n, fabric, 143)
	}
	node.Test(t, node.Config{Prepare: prepare, Needs: []string{"toolkit"}}, func(n *node.Node) {
		linked := n.Image(func(dir string) { n.Link("/run", dir+"/var/run"); n.Mkdir(dir + "/run") })
		through := func(vendor, script string) node.Container {
			return node.Container{Script: script, Image: linked, CDIDevices: []string{vendor + "/gpu=" + gpu0}}
		}
		stop := func() { n.Must(errors.Join(unix.Close(socket), os.RemoveAll(path.Dir(persistenced)))) }
		describe(n, "theirs.example.com", operatorRoot, toolkitHook)
		describe(n, "ours.example.com", operatorRoot, cdiHook)
		n.RunOnceResolved(through("theirs.example.com", reachDaemons+"! rm /var"+persistenced)).OK()
		n.RunOnceResolved(through("ours.example.com", reachDaemons+"! touch -c /var"+persistenced)).OK("Read-only")

		// From the host's root, no container would start while the daemon is away.
		running := n.Background(through("ours.example.com", ""))
		stop()
		n.Eventually("the socket to go", func() bool { return n.Exec(running, "test ! -e /var"+persistenced).Code == 0 })
		n.Run(through("theirs.example.com", "nvidia-smi")).OK(gpu0)
		socket = listen(n, persistenced, 143)
		n.Eventually("the new socket", func() bool {
			return n.Exec(running, reachDaemons).Code == 0 && n.Run(through("theirs.example.com", reachDaemons)).Code == 0
		})

		n.Plugin.Stop(syscall.SIGTERM)
		stop()
		listen(n, persistenced, 143)
		n.Run(through("theirs.example.com", "nvidia-smi")).OK(gpu0)
		n.Run(through("ours.example.com", reachDaemons)).OK()

		n.Command(node.Binary, "cleanup").OK()
		if node.Exists("/run/nvidia") || !node.Exists(persistenced) || !node.Exists(fabric) {
			t.Errorf("cleanup has left %v", n.Glob("/run/nvidia*/*", operatorRoot+"/*/*"))
		}
	})
}

func TestSpecsWorkloadOnAGeForceKeepsTheHostsCUDA(t *testing.T) {
	geForce := func(n *node.Node) {
		n.Write(node.Information(0), strings.Replace(n.Read(node.Information(0)), "Simulated GPU", "NVIDIA GeForce RTX 4090", 1))
	}
	node.Test(t, node.Config{Prepare: geForce, Needs: []string{"toolkit"}}, func(n *node.Node) {
		describe(n, "example.com", operatorRoot, cdiHook)
		c := node.Container{CDIDevices: []string{"example.com/gpu=0"}, Script: loadCUDA + "ldconfig;" + loadCUDA}
		n.RunOnceResolved(c.From(withCompat(n, node.NewerVersion))).OK(hostCUDA).Lacks(compatDir)
	})
}

func TestOurCDIHookCompletesTheDriver(t *testing.T) {
	prepare := func(n *node.Node) {
		listenAsDaemons(n)
		n.Mknod("/dev/nvidia-fs0", node.SpareMajor, 0, 0o666)
		n.Write("/run/udev/data/b8:0", "udev's")
		n.Write("/etc/cufile.json", "cuFile's")
	}
	node.Test(t, node.Config{Host: node.Gentoo, Prepare: prepare, Needs: []string{"toolkit"}}, func(n *node.Node) {
		describe(n, "gds.example.com", operatorRoot, cdiHook, "--mode=gds", "--class=gds")
		describe(n, "root.example.com", operatorRoot, cdiHook)
		describe(n, "host.example.com", "/", cdiHook)
		before := n.Mounts()
		for _, device := range []string{"root.example.com/gpu=0", "host.example.com/gpu=0"} {
			// NVIDIA's spec has this back end only under /usr/lib64, where Debian's libgbm does not look.
			c := node.Container{CDIDevices: []string{device}, Script: reachDaemons + "cuda-check; test ! -e /run/udev; probe load " + imageLibDir + "/gbm/nvidia-drm_gbm.so"}
			n.RunOnceResolved(c).OK("CUDA works")

			c.Script = "probe load libcuda.so.1 " + compiler + ".1"
			n.Run(c.From(withCompat(n, node.NewerVersion)).WithEnv(cudaPath)).OK("libcuda.so.1 => " + compatDir).Lacks(node.Version)
			n.Run(c.From(withCompat(n, node.NewerVersion)).WithEnv("LD_LIBRARY_PATH=/usr/lib64")).OK("libcuda.so.1 => " + compatDir).Lacks(node.Version)

			// With no room for the rest, the spec's own part is still there.
			n.Mkdir("/var/lib/empty")
			c.Script, c.Mounts = "cuda-check", map[string]string{mounted: "/var/lib/empty"}
			n.Run(c).OK("CUDA works")
			n.Plugin.Await("only the files that its CDI spec lists")
		}

		storage := node.Container{CDIDevices: []string{"root.example.com/gpu=0", "gds.example.com/gds=all"}, Script: "cat /run/udev/data/* /etc/cufile.json"}
		n.RunOnceResolved(storage).OK("udev's", "cuFile's")
		n.Run(node.Container{CDIDevices: storage.CDIDevices[:1], Privileged: true, Script: "test ! -e /run/udev"}).OK()
		if after := n.Mounts(); !slices.Equal(before, after) {
			t.Errorf("the host's mounts became\n%s", strings.Join(after, "\n"))
		}
	})
}
