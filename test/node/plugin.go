package node

import (
	"io"
	"net/http"
	"strings"
)

// address is on the node's own loopback.
const address = "127.0.0.1:9402"

// Listening are the flags that turn the plugin's endpoints on.
var Listening = []string{"--listen", address}

// StartPlugin starts an instance of the plugin, and waits until it is connected.
func (n *Node) StartPlugin(flags ...string) *Process {
	plugin := n.Spawn(n.machine.Plugin, append([]string{"run"}, flags...)...)
	if !n.config.NRIOff {
		plugin.Await("connected to the runtime")
	}
	return plugin
}

// PreInstall puts the plugin and its config file where containerd starts it.
func (n *Node) PreInstall(config string) {
	n.Change(func() {
		n.Copy(Binary, "/opt/nri/plugins/90-nri-nvidia-driver")
		n.Copy(Repo+"/bin/nri-nvidia-hook", "/opt/nri/plugins/nri-nvidia-driver.d/nri-nvidia-hook")
		n.Write("/etc/nri/conf.d/nri-nvidia-driver.conf", config)
	})
}

// Fetch returns the status and the text of one of the plugin's pages.
func (n *Node) Fetch(page string) (int, string) {
	n.Helper()
	response, err := http.Get("http://" + address + page)
	n.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	n.Must(err)
	return response.StatusCode, string(body)
}

// AwaitMetric waits for a line of the plugin's metrics, given without its prefix.
func (n *Node) AwaitMetric(sample string) {
	n.Helper()
	n.Eventually("metric "+sample, func() bool {
		_, page := n.Fetch("/metrics")
		return strings.Contains(page, "nri_nvidia_driver_"+sample+"\n")
	})
}
