//go:build node

package e2e

// Containers reach the host's daemons, and can harm neither those nor each other.

import (
	"errors"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

const (
	persistenced = "/run/nvidia-persistenced/socket"
	fabric       = "/run/nvidia-fabricmanager/socket"
	mpsControl   = "/tmp/nvidia-mps/control"
	reachDaemons = "probe connect /var" + persistenced + " /var" + fabric + ";"
)

var withMPS = []string{"--allow-device-class=mps"}

// listen does what a daemon does, and returns its socket.
func listen(n *node.Node, file string, user int) int {
	n.Mkdir(path.Dir(file))
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	n.Must(err)
	n.Must(errors.Join(unix.Bind(socket, &unix.SockaddrUnix{Name: file}), unix.Listen(socket, 4096)))
	n.Must(errors.Join(os.Chown(path.Dir(file), user, user), os.Chown(file, user, user), os.Chmod(file, 0o777)))
	return socket
}

func listenAsDaemons(n *node.Node) {
	listen(n, persistenced, 143)
	listen(n, fabric, 143)
	listen(n, mpsControl, 0)
}

func TestCoreNothingThatWeMountReachesTheHost(t *testing.T) {
	prepare := func(n *node.Node) {
		listenAsDaemons(n)
		n.Mknod("/dev/nvidia-fs0", node.SpareMajor, 0, 0o666)
		n.Mkdir("/run/udev")
	}
	for _, runtime := range []string{"runc", "crun"} {
		t.Run(runtime, func(t *testing.T) {
			node.Test(t, node.Config{Prepare: prepare, Runtime: runtime, Needs: []string{"conda"}, Flags: withMPS}, func(n *node.Node) {
				linked := n.Image(func(dir string) { n.Link("/run", dir+"/var/run"); n.Mkdir(dir + "/run") })
				n.Mkdir("/var/lib/shared")
				before, volume := n.Mounts(), treeState(n, "/var/lib/shared")
				for _, mounts := range []map[string]string{
					{"/run": "/run"}, {"/var/run": "/run"}, {"/tmp": "/tmp"}, {"/run": "/var/lib/shared"}, {"/var": "/var/lib/shared"}, {"/host": "/"},
				} {
					agent := node.Validator("nvidia-smi").From(linked).WithEnv("NVIDIA_GDS=enabled")
					agent.Mounts, agent.Propagation = mounts, node.Bidirectional
					n.Run(agent).OK(gpu0)
					agent.CDIDevices = []string{"nvidia.com/gpu=all"}
					n.RunOnceResolved(agent).OK(gpu0)
					if requireMounts(n, before); treeState(n, "/var/lib/shared") != volume {
						t.Fatalf("with %v, the volume has\n%s", mounts, treeState(n, "/var/lib/shared"))
					}
				}
			})
		})
	}
}

func TestTenantsShareNoDirectoryAndMPSIsAClass(t *testing.T) {
	node.Test(t, node.Config{Prepare: listenAsDaemons}, func(n *node.Node) {
		tenant := func(name, script string) node.Container {
			c := node.Workload(script)
			n.Mkdir("/var/lib/" + name)
			c.Mounts = map[string]string{"/tmp": "/var/lib/" + name}
			return c
		}
		const write, read = "mkdir -p /tmp/nvidia-mps; touch /tmp/nvidia-mps/secret", "test ! -e /tmp/nvidia-mps/secret; rm -rf /tmp/*"
		n.Run(tenant("first", write)).OK()
		n.Run(tenant("second", read)).OK()
		n.Run(node.Validator("test ! -e /tmp/nvidia-mps")).OK()
		doctor(n).OK(`"/tmp/nvidia-mps", which no container gets`, "--allow-device-class=mps")

		n.Plugin.Stop(syscall.SIGTERM)
		n.Plugin = n.StartPlugin(withMPS...)
		n.Run(node.Workload("probe connect " + mpsControl + ";" + write)).OK()
		n.Run(node.Workload(read)).OK()
		n.Run(tenant("second", "probe connect /usr/lib/nri-nvidia-driver.d/nvidia-mps/control")).OK()
		n.Plugin.Await("set CUDA_MPS_PIPE_DIRECTORY=/usr/lib/nri-nvidia-driver.d/nvidia-mps")
		if doctor(n, withMPS...).OK("get the MPS daemon"); !node.Exists(mpsControl) || node.Exists("/tmp/nvidia-mps/secret") {
			t.Errorf("the host has %v", n.Glob("/tmp/nvidia-mps/*"))
		}
	})
}

func TestPrivilegedContainerCannotRemoveADaemonsFiles(t *testing.T) {
	prepare := func(n *node.Node) {
		listenAsDaemons(n)
		n.Mknod("/dev/nvidia-fs0", node.SpareMajor, 0, 0o666)
		n.Write("/run/udev/data/b8:0", "udev's")
	}
	node.Test(t, node.Config{Prepare: prepare, Flags: withMPS}, func(n *node.Node) {
		state := func() string {
			return treeState(n, path.Dir(persistenced)) + treeState(n, path.Dir(mpsControl)) + treeState(n, "/run/udev")
		}
		before := state()
		n.Run(node.Validator(reachDaemons + `cat /run/udev/data/*; for dir in /var/run/nvidia-* /usr/lib/nri-nvidia-driver.d/* /tmp/nvidia-mps /run/udev; do
			mount -o remount,bind,rw $dir || true; rm -rf $dir/* || true; done`).WithEnv("NVIDIA_GDS=enabled")).OK("udev's")
		if after := state(); after != before {
			t.Errorf("the daemons' files changed from\n%s\nto\n%s", before, after)
		}
		n.Run(node.Workload(reachDaemons)).OK()
	})
}

func TestSocketsStandInNoContainersWay(t *testing.T) {
	node.Test(t, node.Config{Prepare: listenAsDaemons}, func(n *node.Node) {
		n.Run(node.Validator(reachDaemons + "echo 1 >/var/run/nvidia-persistenced/own.pid; rm -r /var/run/*")).OK()
		n.Write("/var/lib/state/file", "its own")
		workload := node.Workload(reachDaemons + "cat /var/run/nvidia-fabricmanager/state/file")
		workload.Mounts = map[string]string{"/var/run/nvidia-fabricmanager/state": "/var/lib/state"}
		n.Run(workload).OK("its own")
	})
}

func TestCoreDaemonsRestartFailsNoStartAndReachesRunningContainers(t *testing.T) {
	var socket int
	node.Test(t, node.Config{Prepare: func(n *node.Node) { socket = listen(n, persistenced, 143) }}, func(n *node.Node) {
		const reach = "probe connect /var" + persistenced
		stop := func() { n.Must(errors.Join(unix.Close(socket), os.RemoveAll(path.Dir(persistenced)))) }
		running := []string{n.Background(node.Workload("")), n.Background(node.Validator(""))}
		for range 2 {
			created := n.Create(node.Workload(""))
			stop()
			n.Must(n.Begin(created))
			n.Eventually("the socket to go", func() bool { return n.Exec(created, "test ! -e /var"+persistenced).Code == 0 })
			running = append(running, created, n.Background(node.Workload("")))
			socket = listen(n, persistenced, 143)
			for _, id := range running {
				n.Eventually("the new socket", func() bool { return n.Exec(id, reach).Code == 0 })
			}
		}

		// With only the specs, a new container still gets the socket that is there now.
		n.Plugin.Stop(syscall.SIGTERM)
		stop()
		listen(n, persistenced, 143)
		n.RunOnceResolved(node.Container{Script: reach, CDIDevices: []string{"nvidia.com/gpu=0"}}).OK()
		n.Command(node.Binary, "cleanup").OK()
		if left := strings.Join(n.Mounts(), " "); strings.Contains(left, "nvidia") {
			t.Errorf("cleanup has left %s", left)
		}
	})
}

func TestNestedRuntimeCanPassTheSocketsOn(t *testing.T) {
	node.Test(t, node.Config{Prepare: listenAsDaemons, Flags: withMPS}, func(n *node.Node) {
		// As libnvidia-container does under enroot: in a user namespace, read-only is for good.
		const nested = `cd /tmp; for daemon in persistenced fabricmanager; do touch $daemon; unshare -Urm sh -ec "
			mount --bind /var/run/nvidia-$daemon/socket $daemon; mount -o remount,bind,rw,nodev,nosuid,noexec $daemon; probe connect $daemon"; done
			unshare -Urm sh -ec "mount --bind nvidia-mps nvidia-mps; mount -o remount,bind,rw,nodev,nosuid,noexec nvidia-mps";`
		const untouchable = "! touch /var/run/nvidia-persistenced/file"
		n.Run(node.Validator(nested)).OK()
		rootless := node.Workload(nested + untouchable)
		rootless.User, rootless.NoNewPrivileges, rootless.DropCapabilities = 1000, true, true
		n.Run(rootless).OK()

		// Each of these could change the mode of the host's socket for everybody.
		for _, change := range []func(*node.Container){
			func(c *node.Container) { c.User = 0 }, func(c *node.Container) { c.User = 143 },
			func(c *node.Container) { c.NoNewPrivileges = false }, func(c *node.Container) { c.DropCapabilities = false },
		} {
			tenant := rootless
			tenant.Script = reachDaemons + "! touch -c /var" + persistenced
			change(&tenant)
			n.Run(tenant).OK("Read-only")
		}

		// A volume of the pod's own stays as the pod has it.
		for _, c := range []node.Container{rootless, node.Validator("")} {
			c.Script, c.Mounts, c.ReadOnlyMounts = untouchable, map[string]string{"/var/run/nvidia-persistenced": path.Dir(fabric)}, true
			n.Run(c).OK("Read-only")
		}
	})
}

func TestDaemonSocketsReachContainers(t *testing.T) {
	node.Test(t, node.Config{Prepare: haveShell, Flags: withMPS, Runtime: "runc", Needs: []string{"conda"}}, func(n *node.Node) {
		listenAsDaemons(n)
		workload := node.Workload(reachDaemons + "probe connect " + mpsControl)
		n.Eventually("the sockets", func() bool { return n.Run(workload).Code == 0 })
		workload.User, workload.ReadOnlyRoot, workload.UserNamespace = 1000, true, true
		n.Run(workload).OK()

		// There is no room for them inside a volume, and the container starts without.
		n.Mkdir("/var/lib/empty")
		sealed := node.Workload("nvidia-smi")
		sealed.Mounts, sealed.ReadOnlyMounts = map[string]string{"/tmp": "/var/lib/empty", "/var": "/var/lib/empty"}, true
		n.Run(sealed).OK(gpu0)

		n.Must(os.Chmod(path.Dir(fabric), 0o750))
		doctor(n).OK(`cannot enter "/run/nvidia-fabricmanager"`, "chmod o+x")
		n.Eventually("the host's mode to apply", func() bool { return strings.Contains(n.Run(workload).Output, "Permission denied") })

		// A daemon's user can replace its socket at any moment, here just before a container starts.
		n.Must(n.Plugin.Process.Signal(syscall.SIGSTOP))
		n.Link(node.Socket, persistenced)
		n.Must(unix.Unmount(node.StateDir+"/sockets/ro/nvidia-persistenced/socket", 0))
		swapped := node.Container{CDIDevices: []string{"nvidia.com/gpu=all"}, Script: "test ! -S /var" + persistenced}
		n.Run(swapped).OK()
		n.Must(n.Plugin.Process.Signal(syscall.SIGCONT))
		n.Plugin.AwaitCount("connected to the runtime", 2)

		// Any user of the host can make this link.
		n.Must(os.RemoveAll(path.Dir(mpsControl)))
		n.Link("/etc", path.Dir(mpsControl))
		n.Must(os.Lchown(path.Dir(mpsControl), 1000, 1000))
		n.Eventually("the link to be refused", func() bool { return n.Run(node.Workload("test ! -e /tmp/nvidia-mps")).Code == 0 })
	})
}
