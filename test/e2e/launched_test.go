//go:build node

package e2e

import (
	"os"
	"path"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

const launchedLog = "/tmp/plugin.log"

var launched = node.Config{NoPlugin: true, Prepare: func(n *node.Node) {
	n.PreInstall("trusted-namespace: [trusted]\nlisten: 127.0.0.1:9402\nlog-file: " + launchedLog + "\n")
}}

func awaitConnections(n *node.Node, count int) {
	n.Helper()
	n.Eventually("the plugin to connect", func() bool { return strings.Count(n.Read(launchedLog), "connected to the runtime") == count })
}

func TestCorePreInstalledPluginLeavesNoGap(t *testing.T) {
	node.Test(t, launched, func(n *node.Node) {
		for range 2 {
			n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
			n.Containerd.Stop(syscall.SIGKILL)
			n.StartContainerd()
		}
		n.Eventually("each plugin to end with its containerd", func() bool {
			return strings.Count(n.Read(launchedLog), "msg=stopped") == 2 && len(n.Running("standby")) == 1
		})
	})
}

func TestCorePreInstalledPluginComesBack(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"from a crash": syscall.SIGKILL, "from a drop": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			node.Test(t, launched, func(n *node.Node) {
				awaitConnections(n, 1)
				n.Must(syscall.Kill(n.Running("")[0], signal))
				n.Run(node.Container{Script: "true"}).OK()
				awaitConnections(n, 2)
				n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)

				n.Must(syscall.Kill(n.Running("run")[0], syscall.SIGKILL))
				awaitConnections(n, 3)
				n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
				n.Command(node.Binary, "doctor").OK()

				n.Containerd.Stop(syscall.SIGTERM)
				n.Eventually("all to end with containerd", func() bool { return len(n.Running("run"))+len(n.Running("standby")) == 0 })
				n.StartContainerd()
				n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
			})
		})
	}
}

func TestPreInstalledPluginThatIsToldToStopStaysAway(t *testing.T) {
	node.Test(t, launched, func(n *node.Node) {
		awaitConnections(n, 1)
		n.Must(syscall.Kill(n.Running("")[0], syscall.SIGTERM))
		n.Eventually("the standby to end", func() bool { return len(n.Running("standby")) == 0 })
		n.Eventually("cleanup", func() bool { return n.Command(node.Binary, "cleanup").Code == 0 })
		n.Command(node.Binary, "standby").Fails("only for a plugin that containerd has started")
	})
}

func TestDoctorFailsAPreInstalledPluginThatIsNotRunning(t *testing.T) {
	noHook := func(n *node.Node) { n.Copy(node.Binary, "/opt/nri/plugins/90-nri-nvidia-driver") }
	node.Test(t, node.Config{NoPlugin: true, Prepare: noHook}, func(n *node.Node) {
		haveShell(n)
		n.Command(node.Binary, "doctor").Fails("is installed but is not running", "nri-nvidia-hook is missing, so install it, and restart containerd")
	})
}

func TestCorePreInstalledPluginTakesItsConfigFromTheRuntime(t *testing.T) {
	install := func(n *node.Node) {
		n.PreInstall("")
		n.Write("/etc/elsewhere/nri-nvidia-driver.conf", "trusted-namespace: trusted\nstate-dir: /run/chosen\n")
	}
	node.Test(t, node.Config{NoPlugin: true, NRIConfigDir: "/etc/elsewhere", Prepare: install}, func(n *node.Node) {
		n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
		// With no log-file, its lines are among the runtime's.
		n.Containerd.Await("outcome=served")
		if node.Exists(node.StateDir) || !node.Exists("/run/chosen/format") {
			t.Errorf("state is in %v", n.Glob("/run/*/format"))
		}
	})
}

func TestPreInstalledPluginNamesABadConfigInTheRuntimesLog(t *testing.T) {
	for _, file := range []string{"/etc/nri/conf.d/nri-nvidia-driver.conf", "/etc/nri-nvidia-driver.yaml"} {
		t.Run(path.Base(file), func(t *testing.T) {
			install := func(n *node.Node) {
				n.PreInstall("")
				n.Must(os.Remove("/etc/nri/conf.d/nri-nvidia-driver.conf"))
				n.Write(file, "trusted-namespaces: typo\n")
			}
			node.Test(t, node.Config{NoPlugin: true, Prepare: install}, func(n *node.Node) {
				n.Containerd.Await(`key "trusted-namespaces": no such setting`)
				n.Run(node.Container{Script: "true"}).OK()
			})
		})
	}
}

func TestCorePluginAndItsStandbyReplaceEachOther(t *testing.T) {
	node.Test(t, launched, func(n *node.Node) {
		awaitConnections(n, 1)
		for round, daemon := range []string{"", "run", "run"} {
			killed := n.Running("standby")[0]
			n.Must(syscall.Kill(killed, syscall.SIGKILL))
			n.Eventually("a new standby", func() bool { pids := n.Running("standby"); return len(pids) == 1 && pids[0] != killed })
			n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
			n.Must(syscall.Kill(n.Running(daemon)[0], syscall.SIGKILL))
			awaitConnections(n, round+2)
		}
		n.Must(syscall.Kill(n.Running("run")[0], syscall.SIGTERM))
		n.Eventually("both to end", func() bool { return len(n.Running("run"))+len(n.Running("standby")) == 0 })
	})
}
