//go:build node

package compat

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

const (
	configFile = "/tmp/config.yaml"
	stateDir   = "/run/state"
	// With release-after so short, what a daemon does not adopt soon goes.
	config = "state-dir: " + stateDir + "\ntrusted-namespace: [trusted]\nallow-device-class: imex\nrelease-after: 1ms\n"
	useGPU = "nvidia-smi; cuda-check"

	// quiet outlasts a daemon's polls, its retries and its wait before it asks NVML.
	quiet = 8 * time.Second
	// takeover is about how long a daemon takes to replace what one that has ended published.
	takeover = 2 * time.Second
)

func startConfigured(n *node.Node, c checkout, address string) daemon {
	n.Helper()
	n.Write(configFile, config)
	return start(n, c, address, "--config", configFile)
}

// published identifies the mounts and the generations, so that even ones made again alike differ.
func published(n *node.Node) facts {
	found, points := facts{}, facts{}
	for _, point := range n.Mounts() {
		points[point] = true
	}
	for line := range strings.Lines(n.Read("/proc/self/mountinfo")) {
		if fields := strings.Fields(line); points[fields[4]] {
			found[strings.Join(fields[:6], " ")] = true
		}
	}
	addTimes(n, found, stateDir+"/generations/*")
	return found
}

func addTimes(n *node.Node, found facts, patterns ...string) {
	for _, file := range n.Glob(patterns...) {
		if info, err := os.Lstat(file); err == nil {
			found[fmt.Sprint(file, " of ", info.ModTime())] = true
		}
	}
}

func requireSame(n *node.Node, what string, before, after facts) {
	n.Helper()
	if !maps.Equal(before, after) {
		n.Fatalf("%s: lost\n%s\nand gained\n%s", what, before.without(after), after.without(before))
	}
}

func byCDI(device string) node.Container {
	return node.Container{Script: useGPU, CDIDevices: []string{device}}
}

func cdiDevices(t *testing.T, n *node.Node) facts {
	found := facts{}
	for _, file := range n.Glob("/run/cdi/nri-nvidia-driver*.json") {
		spec := parse(t, n.Read(file))
		for _, device := range child(spec, "devices").Content {
			found[file+": "+child(spec, "kind").Value+"="+child(device, "name").Value] = true
		}
	}
	return found
}

// requireServing tries NRI, both specs, and the config file's trust.
func requireServing(n *node.Node) {
	n.Helper()
	n.Run(node.Workload(useGPU)).OK(node.UUID(0)).Lacks(node.UUID(1))
	n.RunOnceResolved(byCDI("nvidia.com/gpu=" + node.UUID(0))).OK(node.UUID(0))
	n.RunOnceResolved(byCDI("management.nvidia.com/gpu=all")).OK(node.UUID(0))
	mig := node.Container{Namespace: "trusted", Script: "test -c /dev/nvidia1"}.
		WithEnv("NVIDIA_VISIBLE_DEVICES=" + node.MIGUUID(1, 1, 0))
	// Only NVML knows this name, and a daemon may ask it late.
	n.Eventually("a trusted container to get a MIG device", func() bool { return n.Run(mig).Code == 0 })
}

func within(all facts, dir string) facts {
	found := maps.Clone(all)
	maps.DeleteFunc(found, func(fact string, _ bool) bool { return !strings.Contains(fact, dir) })
	return found
}

// awaitTakeover waits for today's hook under the stable name, which the release's daemon holds until it ends.
func awaitTakeover(n *node.Node) {
	hook := n.Read(today().path("bin/nri-nvidia-hook"))
	n.Eventually("today's hook", func() bool {
		installed, _ := os.ReadFile(stateDir + "/bin/nvidia-cdi-hook")
		return string(installed) == hook
	})
	awaitQuiet(n)
}

func TestUpgradeAdoptsTheState(t *testing.T) {
	eachReleaseOnANode(t, func(t *testing.T, n *node.Node, release checkout) {
		old := startConfigured(n, release, firstAddress)
		requireServing(n)
		running := []string{n.Background(node.Workload("")), n.Background(byCDI("nvidia.com/gpu=" + node.UUID(0)))}
		// A spec that the user saved keeps the release's paths and its call of the hook.
		saved := strings.Replace(n.Read("/run/cdi/nri-nvidia-driver.json"), "nvidia.com/gpu", "example.com/saved", 1)
		n.Write("/run/cdi/saved.json", saved)
		generations := n.Glob(stateDir + "/generations/*")
		if len(generations) != 1 {
			t.Fatal("the release has not published one generation")
		}
		generation, devices := within(published(n), generations[0]), cdiDevices(t, n)
		// A container that is created and not yet started names the generation too.
		created := n.Create(node.Workload(""))

		old.stop(n)
		startConfigured(n, today(), firstAddress)
		requireServing(n)
		awaitTakeover(n)
		awaitKept(t, n, "CDI devices", devices, func() facts { return cdiDevices(t, n) })
		requireKept(t, "the release's generation", generation, published(n))
		n.RunOnceResolved(byCDI("example.com/saved=" + node.UUID(0))).OK(node.UUID(0))
		n.Must(n.Begin(created))
		n.AwaitMetric("missed_containers 0")
		n.Command(today().plugin(), "doctor", "--config", configFile).OK()
		for _, id := range append(running, created, n.Background(node.Workload(""))) {
			n.Exec(id, useGPU).OK(node.UUID(0))
		}
	})
}

func TestRollingUpgradeServesEachContainerOnce(t *testing.T) {
	eachReleaseOnANode(t, func(_ *testing.T, n *node.Node, release checkout) {
		old := startConfigured(n, release, firstAddress)
		requireServing(n)
		current := startConfigured(n, today(), secondAddress)

		var running []string
		serveOnce := func() {
			// A daemon that has ended counts as 0.
			before := served(n, old) + served(n, current)
			id := n.Background(node.Workload(""))
			running = append(running, id)
			if hooks := n.Spec(id).Hooks; hooks == nil || len(hooks.CreateContainer) != 1 {
				n.Fatalf("want one hook, got %+v", hooks)
			}
			if count := served(n, old) + served(n, current) - before; count != 1 {
				n.Fatalf("container %d was served %d times", len(running), count)
			}
		}
		serveOnce()
		awaitQuiet(n)
		serveOnce()

		old.stop(n)
		// These start while today's takes over.
		for start := time.Now(); time.Since(start) < takeover; time.Sleep(takeover / 10) {
			serveOnce()
		}
		awaitTakeover(n)
		serveOnce()
		requireServing(n)
		for _, id := range running {
			n.Exec(id, useGPU).OK(node.UUID(0))
		}
	})
}

var servedSample = regexp.MustCompile(`(?m)^nri_nvidia_driver_decisions_total\{.*outcome="served".*\} (\d+)$`)

func served(n *node.Node, d daemon) (total int) {
	page, _ := d.fetch("/metrics")
	for _, m := range servedSample.FindAllStringSubmatch(page, -1) {
		count, err := strconv.Atoi(m[1])
		n.Must(err)
		total += count
	}
	return total
}

// awaitQuiet fails for daemons that keep undoing each other's work. A slow machine cannot make it fail.
func awaitQuiet(n *node.Node) {
	var last facts
	var since time.Time
	n.Eventually("the node to stop changing", func() bool {
		now := published(n)
		addTimes(n, now, "/run/cdi/*", stateDir+"/format", stateDir+"/*/*", "/dev/nvidia*", "/dev/char/*")
		if !maps.Equal(now, last) {
			last, since = now, time.Now()
		}
		return time.Since(since) > quiet
	})
}

func TestCleanupRemovesAllThatTheReleaseMade(t *testing.T) {
	eachReleaseOnANode(t, func(t *testing.T, n *node.Node, release checkout) {
		host := func() facts {
			found := published(n)
			for _, file := range n.Glob("/dev/*", "/dev/*/*", "/run/*", "/run/cdi/*", "/run/nvidia*/*") {
				found[file] = true
			}
			return found
		}
		// Today's daemon puts this in the operator's root, and the release's knows nothing of that.
		const exposed = "/run/nvidia/driver/run/nvidia-persistenced/socket"
		// The runtime makes some directories of its own for its first container.
		n.Run(node.Container{Script: "true"}).OK()
		bare := host()
		cleanup := func(what string, flags ...string) {
			if maps.Equal(bare, host()) {
				t.Fatalf("%s made nothing", what)
			}
			n.Command(today().plugin(), append([]string{"cleanup"}, flags...)...).OK()
			requireSame(n, "cleanup after "+what, bare, host())
		}

		n.Command(release.plugin(), "cdi", "generate").OK()
		cleanup("cdi generate")

		d := startConfigured(n, release, firstAddress)
		running := n.Background(node.Workload(""))
		n.Command(today().plugin(), "cleanup", "--config", configFile).Fails("still running")
		d.stop(n)
		cleanup("the daemon", "--config", configFile)
		n.Exec(running, useGPU).OK(node.UUID(0))

		startConfigured(n, release, firstAddress).stop(n)
		d = startConfigured(n, today(), firstAddress)
		n.Eventually("the socket in the operator's root", func() bool { return node.Exists(exposed) })
		d.stop(n)
		cleanup("an upgrade", "--config", configFile)

		startConfigured(n, today(), firstAddress).stop(n)
		startConfigured(n, release, firstAddress).stop(n)
		cleanup("going back", "--config", configFile)
	})
}
