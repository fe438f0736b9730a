package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/nodestatus"
	"nri-nvidia-driver/internal/problem"
)

const (
	cleanupNodesTimeout = 4 * time.Minute
	// cleanupNodesTries cover a role that was made a moment ago.
	cleanupNodesTries = 4
)

func cleanupNodesCommand(cfg *config.Config) *cobra.Command {
	command := &cobra.Command{
		Use: "cleanup-nodes", Short: "Remove the GPUReady condition and our labels from the cluster's Nodes, once the plugin has stopped", Args: cobra.NoArgs,
	}
	output := addOutputFlag(command, "table", "json")
	command.RunE = func(*cobra.Command, []string) error {
		ctx, cancel := context.WithTimeout(command.Context(), cleanupNodesTimeout)
		defer cancel()
		api, cleaned := kube.New(ctx, cfg.Kubeconfig, func(error) {}), []string{}
		for try := 1; ; try++ {
			names, err := nodestatus.RemoveAll(ctx, api, cfg.Installation)
			if cleaned = append(cleaned, names...); err == nil {
				break
			}
			if try == cleanupNodesTries || !backoff.Sleep(ctx, time.Second) {
				return problem.Wrap(err, "give --kubeconfig a user who may list and patch nodes, and patch nodes/status")
			}
		}
		return show(command, output, map[string][]string{"cleaned": cleaned}, func(w io.Writer) {
			for _, name := range cleaned {
				fmt.Fprintln(w, "cleaned", name)
			}
			if len(cleaned) == 0 {
				fmt.Fprintf(w, "no Node has anything of the installation %q\n", cfg.Installation)
			}
		})
	}
	return command
}
