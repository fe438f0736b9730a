// Command bench measures the plugin on real containerd, beside NVIDIA's toolkit.
// Both serve the same driver files, from Debian's packages.
//
// Its parts, for -only:
//
//   - start: the time added to a GPU container's start. Its targets need -rounds 400, which takes about 22 minutes.
//   - ordinary: a container with no GPU, with the plugin connected and not, in three pairs a round.
//   - daemon: the time until it serves, its idle CPU and its memory, without NVML's short-lived process.
//   - kept-out: ordinary containers while large pods keep the plugin from connecting.
//   - stack: our device plugin beside the GPU Operator over power cuts, in about 6 minutes.
//   - large: the chart on a node with 8 GPUs and 56 MIG devices, in about 4 minutes.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/node"
)

func main() {
	rounds := flag.Int("rounds", 100, "interleaved rounds of each comparison")
	chart := flag.String("chart", "", "write the chart here, relative to the repository")
	only := flag.String("only", "start,ordinary,daemon,kept-out,stack,large", "the parts to run")
	other := flag.String("baseline", "", "a directory with another build's two programs, to measure too in start, ordinary and daemon")
	flag.Parse()
	// These parts each have a node of their own, with a kubelet.
	parts := strings.Split(*only, ",")
	for name, part := range map[string]func(node.Reporter){
		"stack": func(reporter node.Reporter) { compareStacks(reporter, max(*rounds/20, 1)) }, "large": largeNode,
	} {
		if !slices.Contains(parts, name) {
			continue
		}
		if node.Inside() {
			node.Main(part)
		}
		if err := node.Enter(os.Stdout, os.Stderr, append(os.Args[1:], "-only="+name)...); err != nil {
			log.Fatal(err)
		}
		if parts = slices.DeleteFunc(parts, func(other string) bool { return other == name }); len(parts) == 0 {
			return
		}
	}
	os.Args = append(os.Args, "-only="+strings.Join(parts, ","))
	builds := []build{ours}
	if *other != "" {
		builds = []build{baseline, ours}
		if !node.Inside() {
			if err := copyBaseline(*other); err != nil {
				log.Fatal(err)
			}
		}
	}
	node.Main(func(reporter node.Reporter) {
		n := node.Start(reporter, node.Config{Host: node.RealDebian, Flags: pluginFlags})
		if strings.Contains(*only, "start") {
			images := compareStarts(n, *rounds, *other != "")
			if *chart != "" {
				n.Must(unix.Mount("", node.Repo, "", unix.MS_BIND|unix.MS_REMOUNT, ""))
				n.Write(path.Join(node.Repo, *chart), draw(images))
			}
		}
		fmt.Print("\n| Measure | Result |\n|---|---|\n")
		if strings.Contains(*only, "ordinary") {
			ordinaryContainer(n, *rounds, builds)
		}
		if strings.Contains(*only, "daemon") {
			compareDaemons(n, builds)
		}
		if strings.Contains(*only, "kept-out") {
			keptOut(n)
		}
	})
}
