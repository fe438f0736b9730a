//go:build node

package cluster

import (
	"fmt"
	"testing"

	"nri-nvidia-driver/test/node"
)

const sharingConfig = "device-plugin: true\ngpu-replicas: 0=2\n"

func TestBareGPUPodsOutlivePowerCuts(t *testing.T) {
	t.Run("with the sysext's service", func(t *testing.T) {
		test(t, node.Config{Host: node.Flatcar}, func(c cluster) {
			c.Change(func() { c.Write("/etc/nri-nvidia-driver.yaml", sharingConfig) })
			c.StartService()
			c.outlivesPowerCuts(func() { c.StartService() })
		})
	})
	t.Run("with the extension", func(t *testing.T) {
		test(t, node.StockTalos(), func(c cluster) {
			c.Write("/var/etc/nri/conf.d/nri-nvidia-driver.conf", sharingConfig)
			c.AddTalosExtension()
			c.outlivesPowerCuts(func() {})
		})
	})
}

func (c cluster) outlivesPowerCuts(startPlugin func()) {
	c.AwaitResource("gpu", 3)
	had := map[string]string{}
	for i := range 3 {
		name := fmt.Sprint("bare-", i)
		had[name] = c.hold(holder(name, 1))
	}
	for cut := range 20 {
		c.shutDown()
		c.Kernel.UVMMajor = 490 + cut
		isLate := cut%2 == 1
		if !isLate {
			c.Kernel.Load(node.Version)
		}
		c.StartContainerd()
		startPlugin()
		c.StartKubelet()
		if isLate {
			for name := range had {
				c.awaitWaiting(name, "unresolvable CDI devices")
			}
			// Once they are admitted, nothing is offered that does not work.
			c.AwaitResource("gpu", 0)
			c.Kernel.Load(node.Version)
		}
		for name, devices := range had {
			c.awaitStarts(name, devices)
		}
		c.AwaitResource("gpu", 3)
	}
	c.Kubectl("get", "events", "--field-selector=reason=UnexpectedAdmissionError").OK("No resources")
}
