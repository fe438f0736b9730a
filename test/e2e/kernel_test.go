//go:build node

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/fixture/roottest"
	"nri-nvidia-driver/test/node"
)

// longerThanStillness is enough for a query that a change has set off to begin.
const longerThanStillness = 7 * time.Second

func tracedMIG(n *node.Node) {
	n.Kernel.SteerNVML("trace")
	n.Kernel.AddMIG(0, 1, 0)
	n.Kernel.AddMIG(0, 2, 0)
}

func awaitMIGName(n *node.Node, gi int) {
	n.Helper()
	n.Eventually("the MIG name", fileHas(ourSpec, node.MIGUUID(0, gi, 0)))
}

func requireQueries(n *node.Node, count int) {
	n.Helper()
	throughout(n, longerThanStillness, fmt.Sprint("NVML has been asked ", count, " times"), func() bool {
		return len(n.Kernel.NVMLCallers()) == count
	})
}

func TestNVMLIsNotAskedBecauseSomethingWentAwayAndItsAnswerStays(t *testing.T) {
	node.Test(t, node.Config{Flags: trusting, Prepare: tracedMIG}, func(n *node.Node) {
		awaitMIGName(n, 2)
		n.Kernel.SteerNVML("crash")
		n.Kernel.RemoveMIG(0, 2)
		n.Kernel.UVMMajor = 0
		n.Kernel.Register()
		n.Plugin.Await("1 MIG devices")
		n.Run(asks(node.MIGUUID(0, 1, 0), "true")).OK()
		n.Run(asks(node.MIGUUID(0, 2, 0), "true")).Fails("no device")
		requireQueries(n, 1)
	})
}

func TestNamesAndDeviceNumbersDoNotWaitForASlowNVML(t *testing.T) {
	flags := slices.Concat(trusting, []string{"--nvml-timeout", "1h"})
	node.Test(t, node.Config{Flags: flags, Prepare: tracedMIG}, func(n *node.Node) {
		awaitMIGName(n, 1)
		n.Kernel.SteerNVML("hang")
		n.Kernel.AddMIG(1, 1, 0)
		n.Eventually("NVML to hang", func() bool { return len(n.Kernel.NVMLCallers()) == 2 })
		n.Kernel.UVMMajor = 470
		n.Kernel.Register()
		// The node is made no sooner than containers get its number.
		n.Eventually("the new node", func() bool { return node.Exists("/dev/char/470:0") })
		n.Run(asks(node.MIGUUID(0, 1, 0), "ls -l /dev/nvidia-uvm")).OK("470,")
	})
}

func TestQueryEndsWhenSomethingGoesAway(t *testing.T) {
	hang := func(n *node.Node) { tracedMIG(n); n.Kernel.SteerNVML("hang") }
	node.Test(t, node.Config{Flags: []string{"--nvml-timeout", "1h"}, Prepare: hang}, func(n *node.Node) {
		n.Eventually("NVML to hang", func() bool { return len(n.Kernel.NVMLCallers()) == 1 })
		n.Kernel.RemoveMIG(0, 1)
		n.Eventually("NVML to end", func() bool { return unix.Kill(n.Kernel.NVMLCallers()[0], 0) != nil })
		requireQueries(n, 1)
	})
}

func TestNoSecondNVMLStartsWhileOneCannotEnd(t *testing.T) {
	hang := func(n *node.Node) { n.Kernel.SteerNVML("trace"); n.Kernel.SteerNVML("hang") }
	node.Test(t, node.Config{Flags: []string{"--nvml-timeout", "1s"}, Prepare: hang}, func(n *node.Node) {
		n.Eventually("NVML to hang", func() bool { return len(n.Kernel.NVMLCallers()) == 1 })
		// Until its tracer waits for it, a killed process has not ended for its parent.
		runtime.LockOSThread()
		stuck := n.Kernel.NVMLCallers()[0]
		n.Must(unix.PtraceSeize(stuck))
		n.Plugin.Await("did not answer in time")
		n.Command(node.Binary, "doctor", "--nvml-timeout", "1s").OK("has not ended")
		n.Command(node.Binary, "discover", "--nvml-timeout", "1s").OK("has not ended", gpu0).Lacks("turned off")
		n.Plugin.Await("has not ended")
		if callers := n.Kernel.NVMLCallers(); len(callers) != 1 {
			t.Errorf("NVML ran in %v", callers)
		}
		n.Must(os.Remove(node.NVMLSettings))
		n.Eventually("its end", func() bool {
			var status unix.WaitStatus
			_, err := unix.Wait4(stuck, &status, unix.WALL, nil)
			return err != nil || status.Signaled()
		})
		awaitNVML(n)
	})
}

func TestNewInstanceServesWhatNVMLToldTheLast(t *testing.T) {
	node.Test(t, node.Config{Prepare: tracedMIG}, func(n *node.Node) {
		n.Eventually("the saved answer", fileHas(node.StateDir+"/nvml.json", node.MIGUUID(0, 1, 0)))
		n.Kernel.SteerNVML("hang")
		n.Plugin.Stop(syscall.SIGKILL)
		n.StartPlugin(trusting...)
		n.Run(asks(node.MIGUUID(0, 1, 0), "true")).OK()
	})
}

func TestWholeGPUsAreServedWithoutNVML(t *testing.T) {
	for reason, setup := range map[string]struct{ setting, file string }{
		"turned off":           {"--nvml=off", "/tmp/unrelated"},
		"confidential machine": {"--nvml=auto", "/sys/bus/platform/devices/sev-guest/uevent"},
	} {
		t.Run(reason, func(t *testing.T) {
			flags := slices.Concat(node.Listening, trusting, []string{setup.setting})
			prepare := func(n *node.Node) { tracedMIG(n); n.Write(setup.file, "") }
			node.Test(t, node.Config{Flags: flags, Prepare: prepare}, func(n *node.Node) {
				n.Plugin.Await(reason)
				awaitStatus(n, "/readyz", http.StatusOK)
				n.Command(node.Binary, "doctor", setup.setting).OK(reason)
				n.Command(node.Binary, "discover", setup.setting).OK(reason, gpu0)
				n.Command(node.Binary, "cdi", "generate", setup.setting).OK()
				n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1).Lacks(gpu0)
				n.Run(asks("MIG-"+gpu0+"/1/0", "true")).OK()
				requireQueries(n, 0)
				n.Command(node.Binary, "discover", "--nvml=on").OK(node.MIGUUID(0, 1, 0))
			})
		})
	}
}

func TestBlockedReadOfOneGPUHoldsUpNothingElse(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		unblock, err := roottest.Block(node.Information(1))
		n.Must(err)
		n.Plugin = n.StartPlugin(slices.Concat(node.Listening, trusting)...)
		// The blocked GPU keeps its index, which is 0.
		n.Run(asks("0", "true")).Fails("no device")
		n.Run(asks("1", "nvidia-smi")).OK(gpu0)
		awaitStatus(n, "/healthz", http.StatusOK)
		awaitStatus(n, "/readyz", http.StatusOK)
		n.AwaitMetric(`gpus{state="faulty"} 1`)
		n.Plugin.Await(node.Information(1))
		n.Kernel.UVMMajor = 470
		n.Kernel.Register()
		n.Eventually("the new number", fileHas(ourSpec, `"major":470`))

		unblock()
		n.AwaitMetric(`gpus{state="healthy"} 2`)
		n.Run(asks("0", "nvidia-smi")).OK(gpu1)
	})
}

func TestUnrelatedChangesCauseNoReadOfAGPUsFiles(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		// This takes NVML's answer now, as the simulated NVML reads the file too.
		n.Command(node.Binary, "cdi", "generate").OK()
		n.StartPlugin()
		time.Sleep(2 * time.Second)
		read, serial := roottest.WatchReads(t, node.Information(0)), 0
		throughout(n, 3*time.Second, "the GPU's file is not read", func() bool {
			serial++
			n.Write(fmt.Sprint("/run/unrelated", serial), "")
			n.Write(fmt.Sprint("/dev/unrelated", serial), "")
			return !read()
		})
		if n.Read(node.Information(0)); !read() {
			t.Error("reads go unseen")
		}
	})
}
