package main

// What each way of serving adds to CreateContainer plus StartContainer through CRI, in a pod that already runs.
//
// Each round starts one container of each kind in a shuffled order, and "adds" is the difference from that
// round's plain container. A served one must then load libcuda and NVML, find nvidia-smi and be allowed its
// device nodes. A start waits for several RCU grace periods, which spreads every row by about 13 ms.
//
// The toolkit's spec runs its own hooks, and lacks the graphics manifests that we write. Neither side places
// Xorg's files, or runs the hook for memory limits. Our hook's covers in /proc need a real module.
//
// The row with an idle hook is the least that a Go hook can cost. The rest is our hook's making of about 100
// links, files and directories through overlayfs, and its listing of the image's libraries. Work done once for
// each image would save only that listing. More threads or a longer timer slack gain nothing.

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

const (
	warmUpRounds = 3
	ourSpec      = "/run/cdi/nri-nvidia-driver.json"
	cudaPath     = "LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
)

// targets has for each image the part of the toolkit's added time that we may add: 1/5 and 1/8.
var targets = []struct {
	root  string
	share float64
}{{"image", 5}, {"large", 8}}

// share words our part of the toolkit's time, and how it stands to its target.
func share(ours, toolkit timing.Sample, target float64) string {
	outcome := "met"
	if ours.Median()*target > toolkit.Median() {
		outcome = "**missed**"
	}
	low, high := ours.MedianInterval()
	return fmt.Sprintf("1/%.1f; the target of 1/%.0f, or %.1f ms, is %s; our median is %.1f to %.1f ms with 95%% confidence",
		toolkit.Median()/ours.Median(), target, toolkit.Median()/target, outcome, low, high)
}

// imageResult holds the time that each way of serving adds to a plain container.
type imageResult struct {
	title                          string
	toolkit, ours, floor, idleHook timing.Sample
}

// generatePeerSpec has the toolkit describe the driver, in its mode that needs no GPU.
func generatePeerSpec(n *node.Node) {
	n.Command(node.Tools+"/toolkit/nvidia-ctk", "cdi", "generate", "--mode=management", "--vendor=peer.nvidia.com", "--output=/run/cdi/peer.json",
		"--nvidia-cdi-hook-path="+node.Tools+"/toolkit/nvidia-cdi-hook").OK()
}

// writeIdleSpec copies our spec with a hook that exits at once.
func writeIdleSpec(n *node.Node) {
	idle := strings.NewReplacer(`"nvidia.com/gpu"`, `"idle.test/gpu"`, `"nri-nvidia-hook","install"`, `"nvidia-cdi-hook","noop"`)
	n.Write("/run/cdi/idle.json", idle.Replace(n.Read(ourSpec)))
}

// timeStart times create plus start, and then checks the container with a script.
func timeStart(n *node.Node, times *timing.Sample, c node.Container, check string) {
	c.Command = []string{"sleep", "infinity"}
	id := times.TimeStart(n, c)
	n.Exec(id, check).OK()
	n.Remove(id)
}

func compareStarts(n *node.Node, rounds int, withBaseline bool) []imageResult {
	if withBaseline {
		clean(n)
		baseline.saveSpec(n, "baseline.test")
		ours.saveSpec(n, "ours.test")
		ours.start(n)
	}
	n.Plugin.Stop(syscall.SIGTERM)
	n.Plugin = n.StartPlugin(append(pluginFlags, "--device-plugin")...)
	defer func() {
		clean(n)
		ours.start(n)
	}()
	generatePeerSpec(n)
	writeIdleSpec(n)
	const hasDriver = "probe load libcuda.so.1 libnvidia-ml.so.1; command -v nvidia-smi; probe open /dev/nvidia0 /dev/nvidiactl | grep -c granted | grep 2"
	mount := map[string]string{layout.ContainerDir: n.Glob(node.StateDir + "/generations/*/usr")[0]}
	type way struct {
		container node.Container
		check     string
	}
	ways := []way{
		{node.Container{}, "! probe load libcuda.so.1"},
		{node.Container{CDIDevices: []string{"peer.nvidia.com/gpu=all"}}, hasDriver + "; test ! -e " + layout.ContainerDir},
		{node.Workload(""), hasDriver},
		{node.Container{Mounts: mount}, "test -s " + layout.ContainerDir + "/bin/nvidia-smi"},
		// Without the variable, the plugin would add the driver to these devices.
		{node.Container{CDIDevices: []string{"idle.test/gpu=" + node.UUID(0)}, Mounts: mount}.WithEnv("NVIDIA_VISIBLE_DEVICES=void"), "test -c /dev/nvidia0; test ! -e /usr/bin/nvidia-smi"},
		// A directory that the variable names gets links of its own.
		{node.Workload("").WithEnv(cudaPath), hasDriver + "; test ! -L /usr/local/nvidia/lib64"},
		{node.Workload("").WithEnv(cudaPath + ":/run/opengl-driver/lib"), hasDriver + "; test ! -L /run/opengl-driver/lib"},
		{node.Container{CDIDevices: []string{cdi.KindAllotted + "=" + node.UUID(0)}}.WithEnv(cudaPath), hasDriver},
	}
	bySpec := len(ways)
	if withBaseline {
		for _, vendor := range []string{"baseline.test", "ours.test"} {
			c := node.Container{CDIDevices: []string{vendor + "/gpu=" + node.UUID(0)}}
			id := n.Background(c)
			if hooks := n.Spec(id).Hooks.CreateContainer; len(hooks) != 1 {
				n.Fatalf("the plugin serves %s a second time: %+v", vendor, hooks)
			}
			n.Remove(id)
			ways = append(ways, way{c, hasDriver})
		}
	}
	var versus strings.Builder
	random := rand.New(rand.NewPCG(1, 1))
	var results []imageResult
	fmt.Print("| Image | Plain container | The toolkit adds | We add | Our share | The mount alone adds | With devices and an idle hook | With a CUDA image's variable | Our share then | With no link to a whole directory | From our device plugin, with that variable | Our share then |\n|---|---|---|---|---|---|---|---|---|---|---|---|\n")
	for _, target := range targets {
		image := n.ImageOf(node.Tools + "/roots/" + target.root)
		entries := strings.Fields(n.Run(node.Container{Image: image, Script: "ldconfig -p"}).OK().Output)[0]
		times := make([]timing.Sample, len(ways))
		for round := range warmUpRounds + rounds {
			if round == warmUpRounds {
				clear(times)
			}
			for _, i := range random.Perm(len(ways)) {
				timeStart(n, &times[i], ways[i].container.From(image), ways[i].check)
			}
		}
		plain := times[0]
		r := imageResult{entries + " library entries", times[1].Minus(plain), times[2].Minus(plain), times[3].Minus(plain), times[4].Minus(plain)}
		withVariable, allotted := times[5].Minus(plain), times[7].Minus(plain)
		fmt.Printf("| %s | %s | %s | %s | %s | %s | %s | %s | %s | %s | %s | %s |\n", r.title, plain, r.toolkit, r.ours, share(r.ours, r.toolkit, target.share), r.floor, r.idleHook,
			withVariable, share(withVariable, r.toolkit, target.share), times[6].Minus(plain), allotted, share(allotted, r.toolkit, target.share))
		results = append(results, r)
		if withBaseline {
			old, current := times[bySpec], times[bySpec+1]
			fmt.Fprintf(&versus, "| %s | %s | %s | %s |\n", r.title, old.Minus(plain), current.Minus(plain), current.Minus(old))
		}
	}
	if withBaseline {
		fmt.Print("\n| Image, served through a CDI spec | The baseline adds | This build adds | This build less the baseline |\n|---|---|---|---|\n", &versus)
	}
	return results
}
