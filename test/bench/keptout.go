package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

// keptOut times ordinary starts over one whole wait and the try that ends it. During the wait, a
// frozen plugin stands for none in every other second, so that the machine's drift cancels out.
func keptOut(n *node.Node) {
	// From this failure on, the wait grows no longer. Each is followed by a look at the containers' sizes.
	const settled, wait, look = 5, 4 * time.Minute, 5 * time.Second
	n.Plugin.Stop(syscall.SIGTERM)
	bulky := n.StartBulky(12, 24)
	var with, without, trying timing.Sample
	startFor := func(times *timing.Sample, span time.Duration) {
		for start := time.Now(); time.Since(start) < span; {
			timeStart(n, times, node.Container{}, "true")
		}
	}
	n.Plugin = n.Spawn(node.Binary, pluginFlags...)
	n.Plugin.Await("Large pods keep us out")
	for failures := 3; failures <= settled; failures++ {
		n.AwaitMetric(fmt.Sprint("synchronize_failures_total ", failures))
	}
	end := time.Now().Add(wait - look)
	for time.Sleep(look); time.Now().Before(end); {
		n.Must(n.Plugin.Process.Signal(syscall.SIGSTOP))
		startFor(&without, time.Second)
		n.Must(n.Plugin.Process.Signal(syscall.SIGCONT))
		startFor(&with, time.Second)
	}
	for page := ""; !strings.Contains(page, fmt.Sprint("synchronize_failures_total ", settled+1)); _, page = n.Fetch("/metrics") {
		startFor(&trying, time.Second)
	}
	startFor(&trying, look)
	// Means, as a median would hide the start that meets the try.
	share := float64(time.Since(end)) / float64(wait)
	mean := (1-share)*with.Mean() + share*trying.Mean()
	fmt.Printf("| An ordinary container, while large pods keep us out | %+.1f%%: a mean of %.1f ms on %.1f, and at most %.0f ms |\n",
		100*(mean/without.Mean()-1), mean, without.Mean(), trying.Quantile(1))
	for _, id := range bulky {
		n.Remove(id)
	}
}
