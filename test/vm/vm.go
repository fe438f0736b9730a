// Package vm runs cases of the node harness in an emulated machine, on NVIDIA's
// real kernel module, with systemd, cgroup v2 and two GPUs that probe but never
// initialise. Nothing is loaded into the kernel of the machine outside.
//
// Cases share a boot, and each leaves the machine as it found it.
// Inside, /tmp, /run and /var are writable, and the rest only within Node.Change.
//
// The modules are Debian 12's proprietary 535, and guest/emulated_gpu.c makes two display adapters pass
// their probe. Opening a granted GPU gives EIO and any other EPERM, nvidia-smi finds no devices and exits
// with 6, and cuInit gives error 999.
//
// To run one case, as root: make vm gpu-bundle && go test -tags node -v -run NAME ./test/vm
package vm

import (
	"log"
	"os"
	"strconv"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

// stageVariable is unset outside the machine. Inside it is "agent", or the
// number of the stage to run.
const stageVariable = "TEST_VM_STAGE"

// The paths agree with guest/containerd.service.
var emulated = node.Machine{
	Containerd: node.Tools + "/containerd-2.2", Runtime: node.Tools + "/runc/runc", Plugin: node.Binary,
	Var: "/var", Systemd: true, Slowness: 5,
}

// noNVML lets a workload start on GPUs that never initialise.
const noNVML = "--nvml=off"

// running is nil until a case needs the machine.
var running *machine

// Main is the TestMain of a package with such cases.
func Main(m *testing.M) {
	if os.Getenv(stageVariable) == "agent" {
		if err := serve(); err != nil {
			log.Fatal(err)
		}
		return
	}
	m.Run()
	if running != nil {
		running.discard()
	}
}

// Test runs the stages of a case in the machine, with a reboot between each and
// the next. Of config it takes Needs, NoPlugin and Flags, and Prepare for the first stage.
func Test(t *testing.T, config node.Config, stages ...func(n *node.Node)) {
	t.Helper()
	testOn(t, "", config, stages)
}

// TestWithSELinux is Test in a machine that enforces Debian's policy on containers.
// guest/unconfined_host.cil exempts all else.
func TestWithSELinux(t *testing.T, config node.Config, stages ...func(n *node.Node)) {
	t.Helper()
	testOn(t, "security=selinux enforcing=1", config, stages)
}

func testOn(t *testing.T, kernelFlags string, config node.Config, stages []func(n *node.Node)) {
	t.Helper()
	if stage, err := strconv.Atoi(os.Getenv(stageVariable)); err == nil {
		if stage > 0 {
			config.Prepare = nil
		}
		runStage(t, config, stages[stage])
		return
	}
	node.Need(t, append(config.Needs, "vm-root")...)
	if running != nil && running.kernelFlags != kernelFlags {
		running.discard()
		running = nil
	}
	// A case that failed, or that set something up to outlast a reboot, has spoilt the machine.
	defer func() {
		if running == nil || (!t.Failed() && len(stages) == 1) {
			return
		}
		if console := running.discard(); t.Failed() {
			t.Logf("the console ends with:\n%s", console)
		}
		running = nil
	}()
	for stage := range stages {
		node.Rerun(t, func(args []string) (output string, err error) {
			if running == nil {
				if running, err = newMachine(kernelFlags); err == nil {
					err = running.boot()
				}
			} else if stage > 0 {
				err = running.reboot()
			}
			if err != nil {
				return "", err
			}
			return running.run(stage, args)
		})
	}
}

func runStage(t *testing.T, config node.Config, body func(n *node.Node)) {
	n := node.On(t, emulated, config)
	t.Cleanup(func() {
		if n.LogIfFailed(t); t.Failed() {
			t.Logf("the journal ends with:\n%s", n.Command("journalctl", "--no-pager", "--lines=30").Output)
		}
	})
	if config.Prepare != nil {
		config.Prepare(n)
	}
	n.StartContainerd()
	if !n.HasImage(node.BaseImage) {
		n.ImportAs(node.BaseImage, node.TestImage, node.Tools+"/roots/image")
	}
	if !config.NoPlugin {
		n.Plugin = n.StartPlugin(append(config.Flags, noNVML)...)
	}
	body(n)

	n.RemovePods()
	if n.Plugin != nil {
		if n.Plugin.ProcessState == nil {
			n.Plugin.Stop(syscall.SIGTERM)
		}
		n.Command(node.Binary, "cleanup").OK()
	}
	restoreModules(n)
}
