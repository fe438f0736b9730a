package main

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

// keptOut times ordinary starts, back to back, over one whole wait and the try that ends it.
// It compares means, as a median would hide the start that meets the try.
func keptOut(n *node.Node) {
	// From this failure on, the wait grows no longer.
	const settled = 5
	n.Plugin.Stop(syscall.SIGTERM)
	bulky := n.StartBulky(12, 24)
	var with, without timing.Sample
	startFor := func(times *timing.Sample, span time.Duration) {
		for start := time.Now(); time.Since(start) < span; {
			timeStart(n, times, node.Container{}, "true")
		}
	}
	startFor(&without, time.Minute)
	n.Plugin = n.Spawn(node.Binary, pluginFlags...)
	n.Plugin.Await("Large pods keep us out")
	for failures := 3; failures <= settled; failures++ {
		n.AwaitMetric(fmt.Sprint("synchronize_failures_total ", failures))
	}
	// Each failure is followed by a look at the containers' sizes.
	const look = 5 * time.Second
	time.Sleep(look)
	for page := ""; !strings.Contains(page, fmt.Sprint("synchronize_failures_total ", settled+1)); _, page = n.Fetch("/metrics") {
		startFor(&with, time.Second)
	}
	startFor(&with, look)
	n.Plugin.Stop(syscall.SIGTERM)
	startFor(&without, time.Minute)
	fmt.Printf("| An ordinary container, while large pods keep us out | %+.1f%%: a mean of %.1f ms on %.1f, and at most %.0f ms |\n",
		100*(with.Mean()/without.Mean()-1), with.Mean(), without.Mean(), with.Quantile(1))
	for _, id := range bulky {
		n.Remove(id)
	}
}
