// Command nri-nvidia-driver gives containers the host's NVIDIA driver through
// containerd's Node Resource Interface.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
)

// version is set by the Makefile, from Chart.yaml.
var version = "devel"

const (
	exitFailure = 1
	exitUsage   = 2
)

// errReported ends a command whose output has already said what is wrong.
var errReported = errors.New("reported")

func main() {
	// Every mode that we pass is meant exactly.
	syscall.Umask(0)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	code := execute(ctx)
	stop()
	os.Exit(code)
}

func execute(ctx context.Context) int {
	cfg := config.New()
	code := exitUsage
	run := runCommand(cfg)
	root := &cobra.Command{
		Use:   "nri-nvidia-driver",
		Short: "Give containers the host's NVIDIA driver, with no toolkit and no change to containerd's config",
		Long: `Give containers the host's NVIDIA driver, with no toolkit and no change to containerd's config.

With no command it runs the plugin. Each global flag is also a key in the config
file and a variable: --host-root is host-root and NRI_NVIDIA_DRIVER_HOST_ROOT.`,
		Version:           version,
		RunE:              run.RunE,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(*cobra.Command, []string) error {
			err := cfg.Load(os.Environ())
			if err == nil {
				err = configureLog(cfg)
			}
			if err == nil {
				code = exitFailure
			}
			return err
		},
	}
	root.PersistentFlags().AddFlagSet(cfg.Flags())
	root.AddCommand(run, discoverCommand(cfg), doctorCommand(cfg), cdiCommand(cfg), cleanupCommand(cfg), versionCommand(),
		standbyCommand(cfg), idleCommand())
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(os.Stderr, "nri-nvidia-driver:", err)
	}
	return code
}

// configureLog sets up the standard logger, which the NRI library uses too.
func configureLog(cfg *config.Config) error {
	level, err := logrus.ParseLevel(cfg.LogLevel)
	if err != nil {
		return err
	}
	logrus.SetLevel(level)
	// Without colours every value is quoted, so text from a pod stays on its line.
	logrus.SetFormatter(&logrus.TextFormatter{DisableColors: true})
	if cfg.LogFormat == "json" {
		logrus.SetFormatter(&logrus.JSONFormatter{})
	}
	return nil
}
