//go:build node

package e2e

import (
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

func TestOtherSpecThatIsFilledInPlaceIsNoticed(t *testing.T) {
	const theirs = "/run/cdi/nvidia.yaml"
	node.Test(t, node.Config{Prepare: func(n *node.Node) { n.Write(theirs, "") }}, func(n *node.Node) {
		throughout(n, 2500*time.Millisecond, "our spec is there", func() bool { return node.Exists(ourSpec) })
		n.Write(theirs, otherSpec)
		n.Eventually("our spec to go", func() bool { return !node.Exists(ourSpec) })
		n.Write(theirs, "")
		n.Eventually("our spec to return", func() bool { return node.Exists(ourSpec) })
	})
}

func TestNothingIsPublishedWhileALibraryIsBeingWritten(t *testing.T) {
	node.Test(t, node.Config{NoDriver: true}, func(n *node.Node) {
		video := "/usr/local/lib/libnvcuvid.so." + node.Talos113.Install(n, node.Version)
		whole := n.Read(video)
		n.Change(func() {
			n.Write(video, "")
			n.Kernel.Load(node.Version)
			size := 0
			throughout(n, 2*time.Second, "nothing is published", func() bool {
				size++
				n.Write(video, whole[:size])
				return len(generations(n)) == 0
			})
			n.Write(video, whole)
		})
		n.Plugin.Await("serving driver")
		n.Run(node.Workload("probe load libnvcuvid.so.1")).OK()
	})
}

func TestManifestThatComesOrChangesLaterIsPublished(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		for _, api := range []string{"1.3.277", "1.4.303"} {
			n.Change(func() {
				n.Write("/usr/share/vulkan/icd.d/nvidia_icd.json",
					`{"ICD": {"library_path": "libGLX_nvidia.so.0", "api_version": "`+api+`"}}`)
			})
			n.Eventually(api, fileHas("/run/nvidia/driver/usr/share/vulkan/icd.d/nvidia_icd.json", api))
			n.Run(node.Workload("cat /etc/vulkan/icd.d/nvidia_icd.json")).OK(api)
		}
	})
}

func TestDeletedCharLinkIsMadeAgain(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		const link = "/dev/char/195:0"
		throughout(n, 2500*time.Millisecond, "the link is there", func() bool { return node.Exists(link) })
		n.Must(os.Remove(link))
		n.Eventually("the link", func() bool { return node.Exists(link) })
	})
}

func TestHookRunsAfterTheStateDirectoryIsRemountedNoexec(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		forbid := func(mount string) {
			n.Must(unix.Mount("", mount, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOEXEC, ""))
		}
		n.Plugin.Stop(syscall.SIGTERM)
		forbid(node.StateDir)
		n.Command(node.Binary, "doctor").Fails("FAIL  hook", "noexec")
		n.StartPlugin()
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)

		mounts := n.Mounts()
		forbid(mounts[slices.Index(mounts, node.StateDir+"/bin")])
		n.Eventually("the repair", func() bool { return n.Run(node.Workload("nvidia-smi")).Code == 0 })
		requireMounts(n, mounts)
		n.Command(node.Binary, "doctor").OK()
	})
}

func TestPassingErrorWithdrawsNothing(t *testing.T) {
	node.Test(t, node.Config{Flags: node.Listening}, func(n *node.Node) {
		var limit unix.Rlimit
		pid, before := n.Plugin.Process.Pid, published(n)
		n.Must(unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit))
		n.Must(unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}, nil))
		throughout(n, 3*time.Second, "containers are served", func() bool {
			return n.Run(node.Workload("nvidia-smi")).Code == 0
		})
		n.Plugin.Await("too many open files")
		n.Must(unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil))
		n.Plugin.Await("no longer failing")
		if published(n) != before {
			t.Error("something was withdrawn or published again")
		}
	})
}
