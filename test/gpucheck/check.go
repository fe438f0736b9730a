package main

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/node"
)

// checker holds what earlier steps found, for later ones.
type checker struct {
	*node.Node
	bundle, scratch string
	// path is the caller's PATH, before the harness changes it.
	path string
	// volumes are the machine's mounts that every container gets.
	volumes map[string]string

	// driver is nil if discovery failed.
	driver *discover.Driver
	// listed holds the UUIDs that the host's nvidia-smi lists.
	listed []string
	// hostEnv lets a program outside a container find the driver.
	hostEnv []string
	// obstacle says why no container can start, and unserved why the plugin serves none.
	obstacle, unserved string
}

// check tries every step. With an obstacle, it is not in namespaces of its own.
func check(bundle, scratch string, obstacle error) int {
	// As root, NVIDIA's libraries load the modules that they miss, and those would stay.
	_, _, _ = syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, unix.CAP_SYS_MODULE, 0)
	machine := node.Machine{
		Containerd: bundle + "/bin", Runtime: bundle + "/run", Plugin: bundle + "/bin/nri-nvidia-driver",
		Var: scratch, Slowness: 3,
	}
	c := &checker{Node: node.On(aborter{}, machine, node.Config{}), bundle: bundle, scratch: scratch, path: os.Getenv("PATH")}
	if obstacle != nil {
		c.obstacle = obstacle.Error()
	}
	// Caches go where they will be removed.
	c.hostEnv = append(os.Environ(), "HOME="+scratch, "TMPDIR="+scratch, "PYTHONDONTWRITEBYTECODE=1")
	c.printMachine(machine)

	r := &report{out: os.Stdout, deadline: stepDeadline, counts: map[status]int{}}
	r.step("Discovery finds the driver", failed, c.discover)
	r.step("Discovery and NVML agree with the host's nvidia-smi", failed, c.compareWithHost)
	if result := r.step("A plain container starts from this machine's root", notAllowed, c.startRuntime); result.status != passed {
		c.obstacle = "No container can start; see above."
	}
	r.step("Without the plugin, a GPU container has no driver", failed, c.inContainer(c.withoutPlugin))
	if result := r.step("The plugin publishes the driver and connects", failed, c.inContainer(c.startPlugin)); result.status != passed {
		c.unserved = cmp.Or(c.obstacle, "The plugin is not serving; see above.")
	}
	r.step("A GPU container opens its own GPU as the host does, and no other", failed, c.served(c.opensItsGPU))
	for _, w := range workloads {
		r.step(w.title+" in a GPU container", failed, func() outcome { return c.tryWorkload(w) })
	}
	r.step("A container that was granted nothing cannot open the GPU", failed, c.served(c.tenantIsShutOut))
	r.step("Time added to a container's start", failed, c.served(c.timeStarts))
	r.step("The status is ready, and has the GPU's use", failed, c.served(c.tryStatus))
	r.step("The device plugin hands out a GPU on which CUDA runs", failed, c.served(c.tryAllocation))
	if c.Plugin != nil && r.counts[failed] > 0 {
		fmt.Printf("\nThe plugin's log ends with:\n%s\n", lastLines(c.Plugin.Log(), 20))
	}
	return r.finish()
}

// inContainer guards a step that needs containers and a GPU to give them.
func (c *checker) inContainer(work func() outcome) func() outcome {
	return func() outcome {
		switch {
		case c.obstacle != "":
			return notAllowed.because("%s", c.obstacle)
		case c.driver == nil || len(c.driver.GPUs) == 0:
			return notAllowed.because("Discovery has no GPU to give; see above.")
		}
		return work()
	}
}

// served guards a step that needs the plugin.
func (c *checker) served(work func() outcome) func() outcome {
	if c.unserved != "" {
		return func() outcome { return notAllowed.because("%s", c.unserved) }
	}
	return work
}

// commit is set by build.sh.
var commit string

var prettyName = regexp.MustCompile(`(?m)^PRETTY_NAME="?([^"\n]*)`)

func (c *checker) printMachine(machine node.Machine) {
	var kernel unix.Utsname
	_ = unix.Uname(&kernel)
	system := "unknown system"
	release, _ := os.ReadFile("/etc/os-release")
	if found := prettyName.FindSubmatch(release); found != nil {
		system = string(found[1])
	}
	fmt.Printf("GPU check (commit %s) on %s, Linux %s %s\n", commit, system, unix.ByteSliceToString(kernel.Release[:]), unix.ByteSliceToString(kernel.Machine[:]))
	for _, program := range []string{machine.Plugin, machine.Containerd + "/containerd", c.bundle + "/bin/runc"} {
		version, _, _ := strings.Cut(c.onHost(program, "--version").Output, "\n")
		fmt.Println(strings.TrimSpace(version))
	}
	if module, err := os.ReadFile("/proc/driver/nvidia/version"); err == nil {
		flavour, _, _ := strings.Cut(string(module), "\n")
		fmt.Println(flavour)
	}
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "NRI_NVIDIA_DRIVER_") {
			fmt.Println("Setting:", variable)
		}
	}
}

// lastLines leaves out empty lines, and repeats of the line before.
func lastLines(text string, count int) string {
	lines := slices.Compact(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }))
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
