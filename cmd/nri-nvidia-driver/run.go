package main

import (
	"fmt"
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/daemon"
)

func runCommand(cfg *config.Config) *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Publish the driver and serve containers (the default)",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if cfg.LogFile != "" {
				file, err := os.OpenFile(cfg.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
				if err != nil {
					return fmt.Errorf("%w; give --log-file a path in a writable directory", err)
				}
				defer file.Close()
				logrus.SetOutput(file)
			}
			if err := daemon.Run(command.Context(), cfg, version, logrus.StandardLogger()); err != nil {
				logrus.Error(err)
				return errReported
			}
			return nil
		},
	}
}
