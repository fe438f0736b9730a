//go:build node

package vm

import (
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/manual"
	"nri-nvidia-driver/test/node"
)

// reloadUnit starts a sysext's services at boot, as Flatcar's does before release 4628. Later ones merge in the initrd, and have none.
const reloadUnit = `[Unit]
DefaultDependencies=no
BindsTo=systemd-sysext.service
After=systemd-sysext.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=systemctl daemon-reload
ExecStart=systemctl restart --no-block multi-user.target
[Install]
WantedBy=sysinit.target
`

// driverUnit loads the modules late, as Flatcar's nvidia.service does.
const driverUnit = `[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sleep 20
ExecStart=modprobe --all nvidia nvidia_uvm
[Install]
WantedBy=multi-user.target
`

// kubeletUnit stands in for a kubelet, and notes what one would find at its start.
const kubeletUnit = `[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=systemctl is-active nri-nvidia-driver
ExecStart=/usr/bin/nri-nvidia-driver doctor --nvml=off
StandardOutput=append:/run/at-kubelet-start
[Install]
WantedBy=multi-user.target
`

func TestSysextServesAContainerAfterAReboot(t *testing.T) {
	const unit = "nri-nvidia-driver"
	served := func(n *node.Node) {
		n.Helper()
		n.Run(node.Workload("probe answer /dev/nvidia0; nvidia-smi")).Fails("nvidia0"+reached, noGPU)
	}
	Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Change(func() {
			n.Write("/etc/systemd/system/kubelet.service", kubeletUnit)
			n.Write("/etc/nri-nvidia-driver.yaml", "state-dir: /run/chosen\nnvml: off\n")
		})
		commands, err := manual.Block(n.Read(node.Repo+"/docs/install.md"), "systemd-sysext")
		n.Must(err)
		copyFile, start, _ := strings.Cut(strings.ReplaceAll(commands, "sudo ", ""), "\n")
		n.Change(func() { n.Command("sh", "-ec", "cd "+node.Repo+"/dist; "+copyFile).OK() })
		n.Command("sh", "-ec", start).OK()
		served(n)
		n.Change(func() {
			n.Write("/etc/systemd/system/ensure-sysext.service", reloadUnit)
			n.Write("/etc/modules-load.d/node.conf", "overlay\nvirtio_console\n")
			n.Write("/etc/modprobe.d/late.conf", "blacklist nvidia\n")
			n.Write("/etc/systemd/system/nvidia.service", driverUnit)
			n.Command("systemctl", "enable", "systemd-sysext", "ensure-sysext", "kubelet", "nvidia").OK()
		})
	}, func(n *node.Node) {
		n.Command("systemd-sysext", "status").OK(unit)
		n.Command("systemctl", "is-system-running", "--wait")
		n.Command("cat", "/run/at-kubelet-start").OK("the plugin is registered with the runtime", "shows the published driver").Lacks("FAIL")
		served(n)
		if !node.Exists("/run/chosen/format") {
			t.Error("the config file was not read")
		}

		// Beside a second instance, as the chart's pod is, and across the remerge that the bakery's NVIDIA sysext does.
		second := n.StartPlugin()
		n.Command("systemctl", "restart", "systemd-sysext").OK()
		served(n)
		second.Stop(syscall.SIGTERM)

		connections := func() int {
			return strings.Count(n.Command("journalctl", "--boot", "--unit", unit).Output, "connected to the runtime")
		}
		before := connections()
		n.Command("systemctl", "kill", "--signal=KILL", unit).OK()
		n.Eventually("systemd to start it again", func() bool { return connections() > before })
		served(n)

		n.Command("systemctl", "mask", "--runtime", "--now", unit).OK()
		n.Command("/usr/bin/nri-nvidia-driver", "cleanup").OK("removed /run/chosen")
	})
}
