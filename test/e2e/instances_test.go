//go:build node

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

// published describes all that instances share, closely enough to show any rewrite.
func published(n *node.Node) string {
	shown, _ := os.Stat("/run/nvidia/driver/usr")
	return fmt.Sprint(n.Mounts(), treeState(n, "/run/cdi"), shown.Sys().(*syscall.Stat_t).Dev)
}

func TestInstanceThatCannotPublishLeavesTheHealthyOneAlone(t *testing.T) {
	for cause, flags := range map[string][]string{
		"not ours":       {"--state-dir", "/var/lib"},
		"does not exist": {"--state-dir", "/run/other", "--driver-root", "/nowhere"},
	} {
		t.Run(cause, func(t *testing.T) {
			node.Test(t, node.Config{}, func(n *node.Node) {
				specs := treeState(n, "/run/cdi")
				n.StartPlugin(flags...).Await(cause)
				throughout(n, 3*time.Second, "the specs and the operator's root are untouched", func() bool {
					return treeState(n, "/run/cdi") == specs && node.Exists("/run/nvidia/driver/usr/bin")
				})
			})
		})
	}
}

func TestInstanceWithOtherSettingsFollowsUntilTheWriterEnds(t *testing.T) {
	other := &node.Host{Bin: "/srv/other/bin", Lib: "/srv/other/lib64"}
	for name, flags := range map[string][]string{
		"driver root":     {"--driver-root", "/srv/other"},
		"state directory": {"--state-dir", "/run/other"},
	} {
		t.Run(name, func(t *testing.T) {
			node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
				other.Install(n, node.Version)
				first := n.StartPlugin()
				ofFirst := n.Read(ourSpec)
				second := n.StartPlugin(flags...)
				settled := published(n)
				throughout(n, 4*time.Second, "nothing is published", func() bool { return published(n) == settled && n.Read(ourSpec) == ofFirst })
				n.Run(node.Workload("nvidia-smi")).OK(gpu0)

				first.Stop(syscall.SIGKILL)
				n.Run(node.Workload("nvidia-smi")).OK(gpu0)
				n.Eventually("the second one's spec", func() bool { return n.Read(ourSpec) != ofFirst })
				awaitCDI(n, "nvidia.com/gpu=all").OK(gpu0)
				if strings.Contains(first.Log()+second.Log(), "level=warn") {
					t.Errorf("warnings:\n%s\n%s", first.Log(), second.Log())
				}
			})
		})
	}
}

func TestRunThatWaitsForACleanupStartsAfresh(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command(node.Binary, "cdi", "generate").OK()
		lock, err := os.Open(node.StateDir + "/lock")
		n.Must(err)
		n.Must(unix.Flock(int(lock.Fd()), unix.LOCK_EX))
		queued := func(p *node.Process) *node.Process {
			n.Eventually("a wait for the lock", fileHas("/proc/locks", fmt.Sprintf("WRITE %d ", p.Process.Pid)))
			return p
		}
		cleanup, plugin := queued(n.Spawn(node.Binary, "cleanup")), queued(n.Spawn(node.Binary))
		n.Must(lock.Close())
		n.Must(cleanup.Wait())
		plugin.Await("connected to the runtime")
		n.Eventually("the driver", func() bool { return n.Run(node.Workload("nvidia-smi")).Code == 0 })
		plugin.Stop(syscall.SIGTERM)
		n.Command(node.Binary, "cleanup").OK("removed " + node.StateDir + " (mount)")
	})
}

func TestInstanceWithNoDriverLeavesContainersToOneThatHasIt(t *testing.T) {
	node.Test(t, node.Config{Flags: []string{"--state-dir=/run/other", "--driver-root=/nowhere"}}, func(n *node.Node) {
		n.Run(node.Workload("true")).Fails("cannot serve this GPU container")
		healthy := n.StartPlugin()
		n.Eventually("the second one to serve", func() bool { return n.Run(node.Workload("nvidia-smi")).Code == 0 })
		healthy.Stop(syscall.SIGKILL)
		n.Run(node.Workload("true")).Fails("nri-nvidia-driver")
	})
}
