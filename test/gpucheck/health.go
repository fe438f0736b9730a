package main

import (
	"errors"
	"strings"
	"syscall"

	"nri-nvidia-driver/test/node"
)

// tryStatus holds the driver open, as a workload would, since only then is its use measured.
func (c *checker) tryStatus() outcome {
	gpu := c.gpu()
	if gpu.Fault != "" || gpu.UUID == "" {
		return notAllowed.because("The machine has no GPU that works.")
	}
	held, err := syscall.Open(gpu.Node.Path, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	// That is how a simulated GPU's node answers.
	if err != nil && !errors.Is(err, syscall.ENXIO) {
		return notAllowed.because("%s cannot be opened: %v", gpu.Node.Path, err)
	}
	defer syscall.Close(held)
	c.Plugin.Stop(syscall.SIGTERM)
	c.Plugin = c.StartPlugin("--usage-metrics", "--load-modules=false")
	var table node.Result
	c.Eventually("a temperature", func() bool {
		table = c.Command(c.bundle+"/bin/nri-nvidia-driver", "status")
		return strings.Contains(table.Output, " C  ")
	})
	switch {
	case strings.Contains(table.Output, "\nNot ready"):
		return failed.because("%sIt should be ready, as a GPU works.", table.Output)
	case c.Glob("/sys/bus/pci/devices/"+gpu.BusID+"/msi_irqs/*") == nil:
		return failed.because("%sThe open GPU has no interrupts in sysfs, so its resets cannot be told.", table.Output)
	}
	return passed.because("%s", table.Output)
}
