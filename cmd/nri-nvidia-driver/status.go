package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/internal/status"
)

const mebibyte = 1 << 20

func statusCommand(cfg *config.Config) *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Print the driver, each GPU's health, and the containers that hold it", Args: cobra.NoArgs}
	output := addOutputFlag(command, "table", "json")
	command.RunE = func(*cobra.Command, []string) error {
		host, err := rootfs.OpenHost(cfg.Discover.HostRoot)
		if err != nil {
			return err
		}
		defer host.Close()
		inventory, err := status.AskInventory(state.Dir{Host: host, Path: cfg.StateDir})
		if err != nil {
			return err
		}
		return show(command, output, inventory, func(w io.Writer) { printInventory(w, inventory) })
	}
	return command
}

func printInventory(w io.Writer, inventory *status.Inventory) {
	if inventory.Driver != "" {
		fmt.Fprintf(w, "Driver %s, CUDA %s\n", inventory.Driver, cmp.Or(inventory.CUDA, "unknown"))
	}
	switch {
	case inventory.Reason == "":
		fmt.Fprintf(w, "Not served: %s\n", inventory.Message)
	case inventory.Ready:
		fmt.Fprintf(w, "%s: %s\n", inventory.Reason, inventory.Message)
	default:
		fmt.Fprintf(w, "Not ready (%s): %s\n", inventory.Reason, inventory.Message)
	}
	if len(inventory.Devices) > 0 {
		printDevices(w, inventory.Devices)
		printHolders(w, inventory.Devices)
	}
	for _, warning := range inventory.Warnings {
		fmt.Fprintf(w, "\nWarning: %s\n", warning)
	}
}

func printDevices(w io.Writer, devices []status.Device) {
	measured := slices.ContainsFunc(devices, func(device status.Device) bool { return device.Usage != status.Usage{} })
	heading := "MEMORY"
	if measured {
		heading += "\tUSED\tBUSY\tTEMP\tPOWER"
	}
	fmt.Fprintf(w, "\nGPU\tMODEL\tUUID\t%s\tHEALTH\n", heading)
	for _, device := range devices {
		figures := "-"
		if device.MemoryBytes > 0 {
			figures = figure(new(float64(device.MemoryBytes)), mebibyte, " MiB")
		}
		if measured {
			figures = strings.Join([]string{
				figures, figure(device.UsedBytes, mebibyte, " MiB"), figure(device.Busy, 0.01, "%"), figure(device.Celsius, 1, " C"), figure(device.Watts, 1, " W"),
			}, "\t")
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", device.Name, device.Model, cmp.Or(device.UUID, "unknown"), figures, cmp.Or(device.Fault, "healthy"))
	}
}

func printHolders(w io.Writer, devices []status.Device) {
	if !slices.ContainsFunc(devices, func(device status.Device) bool { return len(device.Holders) > 0 }) {
		fmt.Fprintln(w, "\nNo container holds a GPU.")
		return
	}
	fmt.Fprintln(w, "\nGPU\tNAMESPACE\tPOD\tCONTAINER\tRUNNING\tUSED")
	for _, device := range devices {
		for _, h := range device.Holders {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%t\t%s\n", device.Name, plain(h.Namespace), plain(h.Pod), plain(h.Container), h.ID != "", figure(h.UsedBytes, mebibyte, " MiB"))
		}
	}
}

func figure(value *float64, unit float64, suffix string) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf("%.0f%s", *value/unit, suffix)
}

// plain keeps a name from steering the terminal.
func plain(name string) string { return strings.Trim(strconv.Quote(name), `"`) }
