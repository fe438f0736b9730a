//go:build node

package e2e

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestRuntimeThatKeepsDroppingUsIsOneFailure(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		const socket = "/run/dropping.sock"
		listener, err := net.Listen("unix", socket)
		n.Must(err)
		var dropped atomic.Int32
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				conn.Close()
				dropped.Add(1)
			}
		}()
		plugin := n.Spawn(node.Binary, append(node.Listening, "--nri-socket", socket)...)
		n.Eventually("ten drops", func() bool { return dropped.Load() >= 10 })
		if log := plugin.Log(); strings.Count(log, "part=nri") != 1 {
			t.Fatalf("the log:\n%s", log)
		}
		n.AwaitMetric(`errors_total{part="nri"} 1`)
		n.Must(listener.Close())
		n.Link("/run/nri/nri.sock", socket)
		n.AwaitMetric(`failing{part="nri"} 0`)
	})
}

func TestCorePreInstalledPluginTakesItsConfigFromTheRuntime(t *testing.T) {
	install := func(n *node.Node) {
		n.PreInstall("")
		n.Write("/etc/elsewhere/nri-nvidia-driver.conf", "trusted-namespace: trusted\nstate-dir: /run/chosen\n")
	}
	node.Test(t, node.Config{NoPlugin: true, NRIConfigDir: "/etc/elsewhere", Prepare: install}, func(n *node.Node) {
		n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
		if node.Exists(node.StateDir) || !node.Exists("/run/chosen/format") {
			t.Errorf("state is in %v", n.Glob("/run/*/format"))
		}
	})
}
