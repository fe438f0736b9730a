package node

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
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

// StartService starts the plugin as the sysext's unit does, and returns when systemd would start the kubelet.
func (n *Node) StartService(flags ...string) {
	const socket = "/run/notify"
	notices, err := net.ListenPacket("unixgram", socket)
	n.Must(err)
	defer os.Remove(socket)
	defer notices.Close()
	n.Must(os.Setenv("NOTIFY_SOCKET", socket))
	defer os.Unsetenv("NOTIFY_SOCKET")
	n.Plugin = n.Spawn(n.machine.Plugin, append([]string{"run"}, flags...)...)
	n.Must(notices.SetDeadline(time.Now().Add(patience)))
	_, _, err = notices.ReadFrom(make([]byte, 64))
	n.Must(err)
}

// OwnVersion returns the plugin's version.
func (n *Node) OwnVersion() string {
	return strings.Fields(n.Command(n.machine.Plugin, "version").OK().Output)[1]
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

// Mebibytes returns a figure of a process's status: VmRSS for its resident memory, VmHWM for the peak of that.
func (n *Node) Mebibytes(pid int, figure string) float64 {
	_, rest, _ := strings.Cut(n.Read(fmt.Sprintf("/proc/%d/status", pid)), figure+":")
	kibibytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	n.Must(err)
	return kibibytes / 1024
}

// Running returns the processes of our program that have a subcommand, or with "" none.
func (n *Node) Running(subcommand string) (pids []int) {
	for _, file := range n.Glob("/proc/[0-9]*/cmdline") {
		content, _ := os.ReadFile(file)
		if args := strings.Split(string(content), "\x00"); strings.HasSuffix(args[0], "nri-nvidia-driver") && args[1] == subcommand {
			pid, err := strconv.Atoi(strings.Split(file, "/")[2])
			n.Must(err)
			pids = append(pids, pid)
		}
	}
	return pids
}

// Soak scales a count up for make soak.
func Soak(count int) int {
	factor, _ := strconv.Atoi(os.Getenv("TEST_SOAK"))
	return count * max(factor, 1)
}

// AwaitMetric waits for a line of the plugin's metrics, given without its prefix.
func (n *Node) AwaitMetric(sample string) {
	n.Helper()
	n.Eventually("metric "+sample, func() bool {
		_, page := n.Fetch("/metrics")
		return strings.Contains(page, "nri_nvidia_driver_"+sample+"\n")
	})
}
