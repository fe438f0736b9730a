package main

// The steps on the runtime, the plugin and who may open what.

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/timing"
)

const (
	minRounds, maxRounds = 3, 40
	timingBudget         = 20 * time.Second
)

func (c *checker) startRuntime() outcome {
	if c.obstacle != "" {
		return notAllowed.because("%s", c.obstacle)
	}
	c.StartContainerd()
	c.volumes = c.importRoot()
	c.Remove(c.launch(c.plain()))
	if c.driver == nil {
		return passed.because("")
	}
	return passed.because("The driver's %d files are hidden in it.", len(c.driverFiles()))
}

// plain is a container with no GPU. Without a command, it idles.
func (c *checker) plain(command ...string) node.Container {
	if command == nil {
		command = []string{inImage + "/run"}
	}
	return node.Container{Command: command, Mounts: c.volumes, ReadOnlyMounts: true}
}

// granted is a container to which the device plugin has given a GPU, or a MIG device of it.
func (c *checker) granted(command ...string) node.Container {
	container, gpu := c.plain(command...), c.gpu()
	container.Devices = []string{gpu.Node.Path}
	if len(gpu.MIG) > 0 {
		container.Devices = append(container.Devices, gpu.MIG[0].Capabilities[0].Path, gpu.MIG[0].Capabilities[1].Path)
	}
	return container
}

// gpu is the first that the host's nvidia-smi lists, or else the first.
func (c *checker) gpu() discover.GPU {
	return c.driver.GPUs[max(0, slices.IndexFunc(c.driver.GPUs, func(gpu discover.GPU) bool { return slices.Contains(c.listed, gpu.UUID) }))]
}

func (c *checker) launch(container node.Container) string {
	id, err := c.Launch(c.Request(container))
	c.Must(err)
	return id
}

func (c *checker) withoutPlugin() outcome {
	// The host may have no nodes until the plugin makes them, and the runtime copies the host's.
	for _, device := range c.driver.Nodes() {
		if !node.Exists(device.Path) {
			c.Mknod(device.Path, device.Major, device.Minor, 0o666)
		}
	}
	smi, cuda := c.Run(c.granted("nvidia-smi")), c.Run(c.granted(inImage+"/probes/cuda-check"))
	if isNotFound(smi) {
		smi.Output = smi.Output[max(0, strings.Index(smi.Output, "exec:")):]
	}
	if (smi.Code <= 0 && !isNotFound(smi)) || cuda.Code <= 0 {
		return failed.because("Each should have started and failed.\nnvidia-smi %s\nCUDA %s", describe(smi), describe(cuda))
	}
	return passed.because("%s\n%s", strings.TrimSpace(smi.Output), cuda.Output)
}

func (c *checker) startPlugin() outcome {
	var flags []string
	if !slices.ContainsFunc(c.driver.GPUs, func(gpu discover.GPU) bool { return gpu.Fault == "" }) {
		// Or no container would start, and the steps that need no working GPU would be lost.
		flags = append(flags, "--nvml=off")
	}
	// A module would outlast the check.
	c.Plugin = c.StartPlugin(append(flags, "--load-modules=false")...)
	c.Plugin.Await("serving driver")
	return passed.because("")
}

func deviceName(device discover.Node) string {
	return fmt.Sprintf("%s (%d:%d)", device.Path, device.Major, device.Minor)
}

// openDevices prints what the kernel says to opening each deviceName. It makes
// the nodes itself, so that only the device cgroup can stand in the way.
func openDevices(names []string) {
	for _, name := range names {
		var major, minor uint32
		_, _ = fmt.Sscanf(name, "%s (%d:%d)", new(string), &major, &minor)
		file, fd := "/dev/.gpu-check", -1
		err := unix.Mknod(file, unix.S_IFCHR|0o600, int(unix.Mkdev(major, minor)))
		if err == nil {
			fd, err = unix.Open(file, unix.O_RDWR, 0)
			_ = os.Remove(file)
		}
		if err != nil {
			fmt.Printf("%s: %v\n", name, err)
			continue
		}
		fmt.Printf("%s: opened\n", name)
		unix.Close(fd)
	}
	if _, err := os.Stat(layout.ContainerDir); err == nil {
		fmt.Println(hasDriver)
	}
}

const hasDriver = "The driver is mounted."

// tryDevices requires that the kernel answers a container as it does the host for some of the driver's nodes, and denies it the rest.
func (c *checker) tryDevices(container node.Container, allowed []discover.Node) node.Result {
	devices := slices.Clone(c.driver.Control)
	for _, gpu := range c.driver.GPUs {
		devices = append(devices, gpu.Node)
	}
	for _, device := range devices {
		container.Command = append(container.Command, deviceName(device))
	}
	result := c.Run(container.WithEnv(stageVariable + "=open")).OK()
	for _, device := range devices {
		answer := deviceName(device) + ": " + unix.EPERM.Error()
		if slices.Contains(allowed, device) {
			onHost := exec.Command(c.bundle+"/run", deviceName(device))
			onHost.Env = []string{stageVariable + "=open"}
			answer, _, _ = strings.Cut(c.Finish(onHost).OK().Output, "\n")
		}
		result.Has(answer)
	}
	return result
}

func (c *checker) opensItsGPU() outcome {
	gpu := c.gpu()
	result := c.tryDevices(c.granted(), append([]discover.Node{gpu.Node}, c.driver.Control...)).Has(hasDriver)
	return passed.because("It was granted %s.\n%s", gpu.Node.Path, result.Output)
}

func (c *checker) tenantIsShutOut() outcome {
	result := c.tryDevices(c.plain().WithEnv("NVIDIA_VISIBLE_DEVICES=all"), nil).Lacks(hasDriver)
	return passed.because("It has NVIDIA_VISIBLE_DEVICES=all, and makes the nodes itself.\n%s", result.Output)
}

func (c *checker) timeStarts() outcome {
	var plain, served timing.Sample
	for start := time.Now(); len(plain) < minRounds || (len(plain) < maxRounds && time.Since(start) < timingBudget); {
		c.Remove(plain.TimeStart(c.Node, c.plain()))
		c.Remove(served.TimeStart(c.Node, c.granted()))
	}
	return passed.because("A plain container takes %s to create and start.\nThe plugin adds %s to that of a GPU container.\nThese are the medians and quartiles of %d pairs.",
		plain, served.Minus(plain), len(plain))
}
