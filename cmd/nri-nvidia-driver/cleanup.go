package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/state"
)

func cleanupCommand(cfg *config.Config) *cobra.Command {
	command := &cobra.Command{Use: "cleanup", Short: "Remove all that was put on this node, once the plugin has stopped", Args: cobra.NoArgs}
	output := addOutputFlag(command, "table", "json")
	command.RunE = func(*cobra.Command, []string) error {
		host, err := rootfs.OpenHost(cfg.Discover.HostRoot)
		if err != nil {
			return err
		}
		defer host.Close()
		removed, err := publish.Cleanup(state.Dir{Host: host, Path: cfg.StateDir}, specdir.Dir{Host: host, Path: cfg.CDIDir})
		if err != nil && len(removed) == 0 {
			return err
		}
		return errors.Join(err, show(command, output, map[string][]string{"removed": append([]string{}, removed...)}, func(w io.Writer) {
			for _, hostPath := range removed {
				fmt.Fprintln(w, "removed", hostPath)
			}
			if len(removed) == 0 {
				fmt.Fprintln(w, "nothing of ours is on this node")
			}
		}))
	}
	return command
}
