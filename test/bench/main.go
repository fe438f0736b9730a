// Command bench measures the plugin on real containerd, beside NVIDIA's toolkit.
// Both serve the same driver files, from Debian's packages.
package main

import (
	"flag"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

func main() {
	rounds := flag.Int("rounds", 100, "interleaved rounds of each comparison")
	chart := flag.String("chart", "", "write the chart here, relative to the repository")
	only := flag.String("only", "start,ordinary,daemon,kept-out", "the parts to run")
	flag.Parse()
	node.Main(func(reporter node.Reporter) {
		n := node.Start(reporter, node.Config{Host: node.RealDebian, Flags: pluginFlags})
		if strings.Contains(*only, "start") {
			images := compareStarts(n, *rounds)
			if *chart != "" {
				n.Must(unix.Mount("", node.Repo, "", unix.MS_BIND|unix.MS_REMOUNT, ""))
				n.Write(path.Join(node.Repo, *chart), draw(images))
			}
		}
		fmt.Print("\n| Measure | Result |\n|---|---|\n")
		if strings.Contains(*only, "ordinary") {
			ordinaryContainer(n, *rounds)
		}
		if strings.Contains(*only, "daemon") {
			startToServing(n)
			reconnection(n)
			lateDriver(n)
			memory(n)
		}
		if strings.Contains(*only, "kept-out") {
			keptOut(n)
		}
	})
}
