package main

import (
	"context"
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/daemon"
	"nri-nvidia-driver/internal/plugin"
	"nri-nvidia-driver/internal/problem"
)

func runCommand(cfg *config.Config) *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Publish the driver and serve containers (the default)",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			launcher, err := plugin.Launched(command.Context())
			if err == nil {
				err = run(command.Context(), cfg, launcher)
			}
			if err == nil {
				return nil
			}
			if logrus.Error(err); launcher != nil {
				launcher.Refuse(err)
			}
			return errReported
		},
	}
}

func run(ctx context.Context, cfg *config.Config, launcher *plugin.Launcher) (err error) {
	if launcher != nil && launcher.Config != "" {
		if cfg, err = config.FromRuntime(launcher.Config, os.Environ()); err == nil {
			err = configureLog(cfg)
		}
		if err != nil {
			return err
		}
	}
	if cfg.LogFile != "" {
		// It stays open to the end, for the error that we may end with.
		file, err := os.OpenFile(cfg.LogFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
		if err != nil {
			return problem.Wrap(err, "give --log-file a path in a writable directory")
		}
		logrus.SetOutput(file)
	}
	return daemon.Run(ctx, cfg, launcher, version, logrus.StandardLogger())
}
