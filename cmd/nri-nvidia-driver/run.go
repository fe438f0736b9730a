package main

import (
	"context"
	"os"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/daemon"
	"nri-nvidia-driver/internal/nri"
	"nri-nvidia-driver/internal/nri/standby"
)

func runCommand(cfg *config.Config) *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Publish the driver and serve containers (the default)",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			defer flushLog()
			launcher, err := nri.Launched(command.Context())
			if err == nil {
				err = run(command.Context(), cfg, launcher)
			}
			if err == nil {
				return nil
			}
			logrus.Error(err)
			if launcher != nil {
				flushLog()
				launcher.Refuse(err)
			}
			return errReported
		},
	}
}

func run(ctx context.Context, cfg *config.Config, launcher *nri.Launcher) (err error) {
	if launcher != nil && launcher.Config != "" {
		if cfg, err = config.FromRuntime(launcher.Config, os.Environ()); err != nil {
			return err
		}
		configureLog(cfg)
	}
	queue, err := queueLog(cfg)
	if err != nil {
		return err
	}
	pair := standby.Inherited()
	if launcher != nil {
		if pair, err = standby.Launched(launcher.Config); err != nil {
			logrus.WithError(err).Warn("should we end, nothing will start us again before containerd restarts")
		}
	}
	if pair != nil && err == nil {
		var dismiss func()
		ctx, dismiss = pair.Keep(ctx, logrus.StandardLogger())
		defer func() {
			if ctx.Err() != nil {
				dismiss()
			}
		}()
	}
	return daemon.Run(ctx, cfg, daemon.Process{
		Version: version, Launcher: launcher, Log: logrus.StandardLogger(), DroppedLines: queue.Dropped.Load, OnReady: readiness(),
	})
}

// readyTimeout keeps a node whose NRI is off from holding up its kubelet. It is within systemd's own limit.
const readyTimeout = 30 * time.Second

// readiness returns the call with which systemd, if it has started us, starts the units that wait for us.
func readiness() func() {
	ready := sync.OnceFunc(func() {
		if _, err := systemd.SdNotify(false, systemd.SdNotifyReady); err != nil {
			logrus.WithError(err).Warn("cannot tell systemd that we are ready")
		}
	})
	time.AfterFunc(readyTimeout, ready)
	return ready
}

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
