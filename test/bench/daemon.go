package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

const (
	address = "127.0.0.1:9402"
	repeats = 15
	// quiet is long enough for the plugin to finish what a start sets off.
	quiet = 600 * time.Millisecond
)

var pluginFlags = []string{"--listen", address}

// poll waits more finely than the node's own methods.
func poll(n *node.Node, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			n.Fatalf("gave up waiting:\n%s", n.Plugin.Log())
		}
	}
}

// nextLine returns a test for one more line with some text in the plugin's log.
func nextLine(n *node.Node, text string) func() bool {
	before := strings.Count(n.Plugin.Log(), text)
	return func() bool { return strings.Count(n.Plugin.Log(), text) > before }
}

// ordinaryContainer gives each build, and a node with no plugin, one turn a round in a shuffled order.
// Our build is left running.
func ordinaryContainer(n *node.Node, rounds int, builds []build) {
	var without timing.Sample
	with := make([]timing.Sample, len(builds))
	random := rand.New(rand.NewPCG(1, 1))
	measure := func(times *timing.Sample) {
		time.Sleep(quiet)
		for range 3 {
			timeStart(n, times, node.Container{}, "true")
		}
	}
	n.Plugin.Stop(syscall.SIGTERM)
	for range rounds {
		for _, i := range random.Perm(len(builds) + 1) {
			if i == len(builds) {
				measure(&without)
				continue
			}
			builds[i].start(n)
			measure(&with[i])
			n.Plugin.Stop(syscall.SIGTERM)
		}
	}
	for i, b := range builds {
		added := with[i].Minus(without)
		low, high := added.MedianInterval()
		fmt.Printf("| An ordinary container, with %s connected | %+.1f%%: %s on %.1f ms; the median is %.1f to %.1f ms with 95%% confidence |\n",
			b.name, 100*added.Median()/without.Median(), added, without.Median(), low, high)
	}
	ours.start(n)
}

// compareDaemons has the builds take turns at each measure. The last build is left running.
func compareDaemons(n *node.Node, builds []build) {
	startToServing(n, builds)
	for _, measures := range [][]func(*node.Node, build){{reconnection, idle}, {lateDriver}, {memory}} {
		for _, b := range builds {
			clean(n)
			b.start(n)
			for _, measure := range measures {
				measure(n, b)
			}
		}
	}
}

func startToServing(n *node.Node, builds []build) {
	var peer timing.Sample
	times := make([]timing.Sample, len(builds))
	for range repeats {
		peer.Time(func() { generatePeerSpec(n) })
		n.Must(os.Remove("/run/cdi/peer.json"))
		for _, i := range rand.Perm(len(builds)) {
			clean(n)
			times[i].Time(func() { builds[i].start(n) })
			n.Run(node.Workload("probe load libcuda.so.1")).OK()
		}
	}
	for i, b := range builds {
		fmt.Printf("| From a start on a clean node to serving, %s | %s, %.2f of `nvidia-ctk cdi generate` at %s |\n", b.name, times[i], times[i].Median()/peer.Median(), peer)
	}
}

func reconnection(n *node.Node, b build) {
	const socket = "/run/nri/nri.sock"
	var times timing.Sample
	for range repeats {
		n.Containerd.Stop(syscall.SIGKILL)
		n.Must(os.Remove(socket))
		connected, measured := nextLine(n, "connected to the runtime"), make(chan struct{})
		go func() {
			poll(n, func() bool { return node.Exists(socket) })
			times.Time(func() { poll(n, connected) })
			close(measured)
		}()
		n.StartContainerd()
		<-measured
	}
	fmt.Printf("| From containerd's new socket to serving, %s | %s, at most %.0f ms |\n", b.name, times, times.Quantile(1))
}

func loadedVersion(n *node.Node) string {
	return strings.TrimSpace(n.Read("/sys/module/nvidia/version"))
}

func idle(n *node.Node, b build) {
	version := loadedVersion(n)
	// The real NVML fails without its module, and is retried ever less often.
	retrying := idleCPU(n)
	serving := idleCPUWithNoQuery(n)
	n.Kernel.Unload()
	waiting := idleCPU(n)
	n.Kernel.Load(version)
	fmt.Printf("| Idle CPU, of one core, %s | %.2f%% waiting for a driver, %.2f%% serving one, %.2f%% while NVML is retried |\n",
		b.name, waiting, serving, retrying)
}

func lateDriver(n *node.Node, b build) {
	version := loadedVersion(n)
	var times timing.Sample
	for i := range repeats {
		n.Kernel.Unload()
		// Arrivals are spread over the plugin's polling interval.
		time.Sleep(quiet + time.Duration(i)*17*time.Millisecond)
		served := nextLine(n, "serving driver")
		// As if the installer had just written its last file.
		n.Change(func() { n.Must(os.Chmod(node.Debian.Bin+"/nvidia-smi", 0o755)) })
		n.Kernel.Load(version)
		times.Time(func() { poll(n, served) })
	}
	fmt.Printf("| From a late driver's last file to serving, %s | %s, at most %.0f ms |\n", b.name, times, times.Quantile(1))
}

func idleCPUWithNoQuery(n *node.Node) float64 {
	for {
		asked := nextLine(n, "asking NVML")
		if percent := idleCPU(n); !asked() {
			return percent
		}
	}
}

func idleCPU(n *node.Node) (percent float64) {
	time.Sleep(quiet)
	return cpuDuring(n, n.Plugin.Process.Pid, func() { time.Sleep(20 * time.Second) })
}

func cpuDuring(n *node.Node, pid int, span func()) (percent float64) {
	used := func() (total time.Duration) {
		for _, file := range n.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) {
			content, _ := os.ReadFile(file)
			nanoseconds, _, _ := strings.Cut(string(content), " ")
			parsed, _ := strconv.ParseInt(nanoseconds, 10, 64)
			total += time.Duration(parsed)
		}
		return total
	}
	before, start := used(), time.Now()
	span()
	return 100 * float64(used()-before) / float64(time.Since(start))
}

// memory creates and removes containers.
func memory(n *node.Node, b build) {
	var readings []string
	for count := 1; count <= 3000; count++ {
		created, err := n.CRI.CreateContainer(context.Background(), n.Request(node.Workload("true")))
		n.Must(err)
		n.Remove(created.GetContainerId())
		if count%50 == 0 {
			response, err := http.Get("http://" + address + "/metrics")
			n.Must(err)
			_, _ = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
		if count%1000 == 0 {
			readings = append(readings, fmt.Sprintf("%.1f", n.Mebibytes(n.Plugin.Process.Pid, "VmRSS")))
		}
	}
	n.Plugin.AwaitCount("outcome=served", 3000)
	fmt.Printf("| Resident memory after 1,000, 2,000 and 3,000 GPU containers, %s | %s MiB |\n", b.name, strings.Join(readings, ", "))
}
