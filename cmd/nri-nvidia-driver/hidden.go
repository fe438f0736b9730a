package main

import (
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/standby"
)

func standbyCommand(cfg *config.Config) *cobra.Command {
	return &cobra.Command{
		Use: standby.Command, Hidden: true, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if _, err := queueLog(cfg); err != nil {
				return err
			}
			defer flushLog()
			return standby.Run(command.Context(), os.Args[2:], logrus.StandardLogger())
		},
	}
}

// idleCommand keeps the chart's cleanup pod running once its init container is done. The image has no sleep.
func idleCommand() *cobra.Command {
	return &cobra.Command{
		Use: "idle", Hidden: true, Args: cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) { <-command.Context().Done() },
	}
}
