package main

import (
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/nri/standby"
)

func standbyCommand() *cobra.Command {
	return &cobra.Command{
		Use: standby.Command, Hidden: true, Args: cobra.NoArgs,
		// Each daemon reads the settings anew, and bad ones must not end its standby.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE:             func(command *cobra.Command, _ []string) error { return standby.Run(command.Context()) },
	}
}

// idleCommand keeps the chart's cleanup pod running once its init container is done. The image has no sleep.
func idleCommand() *cobra.Command {
	return &cobra.Command{
		Use: "idle", Hidden: true, Args: cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) { <-command.Context().Done() },
	}
}
