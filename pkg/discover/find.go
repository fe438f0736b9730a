package discover

import (
	"context"
	"errors"

	"nri-nvidia-driver/internal/nvml/probe"
)

// Find returns the driver of the loaded module. If NVML is withheld or fails, the
// GPUs are from procfs alone and the last warning says why. If the host has no usable
// driver, the error holds an [*Error], and with no module it matches ErrNoModule.
// If ctx ends first, the error is its.
func Find(ctx context.Context, options Options) (*Driver, error) {
	host, err := Open(options)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	module, err := host.Module()
	if err != nil {
		return nil, err
	}
	install, err := host.Install(module.Version)
	if err != nil {
		return nil, err
	}
	driver := &Driver{Module: *module, Install: *install, Shares: host.Shares(install.Root)}
	for _, file := range module.Unreadable {
		driver.Warnings = append(driver.Warnings, file+" cannot be read, so what it describes is left out")
	}

	answered, err := host.AskNVML(ctx, module, NVMLOptions{Library: install.NVML().Source})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err == nil {
		driver.Module = *answered
		return driver, nil
	}
	driver.Warnings = append(driver.Warnings, "the GPUs are from procfs alone, as "+err.Error())
	if errors.Is(err, probe.ErrNoGPU) {
		for i := range driver.GPUs {
			driver.GPUs[i].Fault = probe.NotFound
		}
	}
	return driver, nil
}
