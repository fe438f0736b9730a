package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

func discoverCommand(cfg *config.Config) *cobra.Command {
	command := &cobra.Command{Use: "discover", Short: "Print the driver, where each part was found, and the GPUs", Args: cobra.NoArgs}
	output := addOutputFlag(command, "table", "json")
	command.RunE = func(*cobra.Command, []string) error {
		host, err := rootfs.OpenHost(cfg.Discover.HostRoot)
		if err != nil {
			return err
		}
		defer host.Close()
		cfg.Discover.NVMLLock = state.Dir{Host: host, Path: cfg.StateDir}.LockNVML
		driver, err := discover.Find(command.Context(), cfg.Discover)
		if err != nil {
			return err
		}
		return show(command, output, driver, func(w io.Writer) { printDriver(w, driver) })
	}
	return command
}

func printDriver(w io.Writer, driver *discover.Driver) {
	fmt.Fprintf(w, "Driver %s (CUDA %s) under %s\n\nGPU\tUUID\tMODEL\tPCI\tNODES\n", driver.Version, cmp.Or(driver.CUDAVersion, "unknown"), driver.Root)
	for _, gpu := range driver.GPUs {
		model := gpu.Model
		if gpu.Fault != "" {
			model += " (" + gpu.Fault + ")"
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\n", gpu.Index, cmp.Or(gpu.UUID, "unknown"), model, gpu.BusID, paths(append([]discover.Node{gpu.Node}, gpu.DRM...)))
		for _, mig := range gpu.MIG {
			name := "-"
			if mig.UUID != "" && mig.Index >= 0 {
				name = fmt.Sprintf("%d:%d", gpu.Index, mig.Index)
			}
			fmt.Fprintf(w, "%s\t%s\tMIG instance %d/%d\t\t%s\n", name, cmp.Or(mig.UUID, "unknown"), mig.GPUInstance, mig.ComputeInstance, paths(mig.Capabilities[:]))
		}
	}
	fmt.Fprintf(w, "\nCLASS\tNODES\ncontrol\t%s\n", paths(driver.Control))
	for _, class := range discover.Classes() {
		if nodes := driver.Classes[class]; len(nodes) > 0 {
			fmt.Fprintf(w, "%s\t%s\n", class, paths(nodes))
		}
	}
	fmt.Fprint(w, "\nPART\tNAME\tFOUND AT\n")
	printFiles(w, "program", driver.Programs)
	printFiles(w, "library", driver.Libraries)
	printFiles(w, "data", driver.Data)
	printFiles(w, "32-bit", driver.Libraries32)
	printFiles(w, "desktop", driver.Desktop)
	for _, share := range driver.Shares {
		fmt.Fprintf(w, "shared\t%s\t%s\n", share.Destination, share.Source)
	}
	for _, warning := range driver.Warnings {
		fmt.Fprintf(w, "\nWarning: %s\n", warning)
	}
}

func printFiles(w io.Writer, part string, files []discover.File) {
	for _, file := range files {
		fmt.Fprintf(w, "%s\t%s\t%s\n", part, file.Name, cmp.Or(file.Source, "(generated)"))
	}
}

func paths(nodes []discover.Node) (text string) {
	for _, node := range nodes {
		text += " " + node.Path
	}
	return strings.TrimSpace(text)
}
