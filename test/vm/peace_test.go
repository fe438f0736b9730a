//go:build node

package vm

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/fixture/roottest"
	"nri-nvidia-driver/test/node"
)

func specHas(text string) func() bool {
	return func() bool {
		spec, _ := os.ReadFile("/run/cdi/nri-nvidia-driver.json")
		return strings.Contains(string(spec), text)
	}
}

func TestUnloadNeverFailsBecauseOfUs(t *testing.T) {
	const rounds, longestPause = 20, 3 * time.Second
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		Unload(n)
		n.Plugin = n.StartPlugin(append([]string{"--usage-metrics"}, node.Listening...)...)
		// The kubelet keeps trying to create a container that needs the modules.
		request := n.Request(node.Validator("true").WithEnv("NVIDIA_DRIVER_CAPABILITIES=all"))
		demand := func() {
			if created, err := n.CRI.CreateContainer(t.Context(), request); err == nil {
				n.Remove(created.GetContainerId())
			}
			n.Fetch("/metrics")
			time.Sleep(100 * time.Millisecond)
		}
		for round := range time.Duration(rounds) {
			// Here every query ends with this, as no GPU works.
			const queryEnd = "no GPU has initialised"
			queries := strings.Count(n.Plugin.Log(), queryEnd)
			n.Command("modprobe", "nvidia_uvm").OK()
			n.Eventually("the driver", specHas("/dev/nvidia-uvm"))
			// In the other rounds the first query is still to come.
			if round%5 == 2 {
				n.Plugin.AwaitCount(queryEnd, queries+1)
			}
			pause := longestPause * round / (rounds - 1)
			unload := n.Spawn("sh", "-ec", fmt.Sprintf("rmmod nvidia_uvm; sleep %.2f; rmmod nvidia", pause.Seconds()))
			// A container that comes before the unload has begun has a right to nvidia_modeset.
			n.Eventually("the unload to begin", func() bool {
				state, _ := os.ReadFile("/sys/module/nvidia_uvm/initstate")
				return string(state) != "live\n" || unload.Ended()
			})
			for !unload.Ended() {
				demand()
			}
			if unload.Wait() != nil {
				t.Errorf("with a pause of %s: %s", pause, unload.Log())
				Unload(n)
			}
			n.Eventually("the driver to go", func() bool { demand(); return !specHas("nvidia")() })
			if node.Exists("/sys/module/nvidia") {
				t.Fatal("the module is back")
			}
		}
	})
}

func TestRealGPUsFilesAreReadOnlyForAReason(t *testing.T) {
	Test(t, node.Config{}, func(n *node.Node) {
		n.Eventually("the driver", specHas("/dev/nvidia0"))
		read := roottest.WatchReads(t, "/proc/driver/nvidia/gpus/"+BusID(0)+"/information")
		for range 4 {
			for _, file := range []string{"/run/unrelated", "/dev/unrelated"} {
				n.Write(file, "")
				time.Sleep(time.Second)
				n.Must(os.Remove(file))
			}
		}
		if read() {
			t.Error("unrelated changes caused a read")
		}
		// These GPUs have no UUID, which a program that uses the module might change.
		control, err := os.Open("/dev/nvidiactl")
		n.Must(err)
		defer control.Close()
		n.Eventually("a read", read)
	})
}

// No MIG instance can be made here, so another of the module's files stands in for its entry.
func TestHandleOfAProcfsEntryKeepsItsTimeAndHoldsNoModule(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		const entry = "/proc/driver/nvidia/capabilities/mig/config"
		seen := func() unix.Timespec {
			var stat unix.Stat_t
			n.Must(unix.Stat(entry, &stat))
			return stat.Ctim
		}
		handle, err := unix.Open(entry, unix.O_PATH|unix.O_CLOEXEC, 0)
		n.Must(err)
		defer unix.Close(handle)
		first := seen()
		if n.Write("/proc/sys/vm/drop_caches", "2"); seen() != first {
			t.Error("it passes for a new file")
		}
		Unload(n)
		if n.Command("modprobe", "nvidia").OK(); seen() == first {
			t.Error("a new file passes for it")
		}
	})
}

// The poll counts MIG instances so.
func TestProcfsDirectoryCountsItsSubdirectories(t *testing.T) {
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		var loaded, unloaded unix.Stat_t
		n.Must(unix.Stat("/proc/driver", &loaded))
		Unload(n)
		if n.Must(unix.Stat("/proc/driver", &unloaded)); unloaded.Nlink >= loaded.Nlink {
			t.Errorf("it has %d links with the module, and %d without", loaded.Nlink, unloaded.Nlink)
		}
	})
}
