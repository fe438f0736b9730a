// Command nri-nvidia-driver gives containers the host's NVIDIA driver through
// containerd's Node Resource Interface.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/problem"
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
	shareRuntimesLog()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	code := execute(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cfg := config.New()
	code := exitUsage
	run := runCommand(cfg)
	root := &cobra.Command{
		Use:   "nri-nvidia-driver",
		Short: "Give containers the host's NVIDIA driver, with no toolkit and no change to containerd's config",
		Long: `Give containers the host's NVIDIA driver, with no toolkit and no change to containerd's config.

With no command it runs the plugin. Each global flag is also a variable, such as NRI_NVIDIA_DRIVER_HOST_ROOT.
Each but --config is also a key in the config file, such as host-root.`,
		Version:           version,
		RunE:              run.RunE,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(*cobra.Command, []string) error {
			err := cfg.Load(os.Environ())
			if err == nil {
				configureLog(cfg)
				code = exitFailure
			}
			return err
		},
	}
	root.PersistentFlags().AddFlagSet(cfg.Flags)
	root.AddCommand(run, statusCommand(cfg), discoverCommand(cfg), doctorCommand(cfg), cdiCommand(cfg), cleanupCommand(cfg),
		cleanupNodesCommand(cfg), versionCommand(), standbyCommand(), idleCommand())
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return problem.Wrap(err, "see --help") })
	root.SetArgs(args)
	root.SetOut(stdout)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		fmt.Fprintln(stderr, "nri-nvidia-driver:", err)
	}
	return code
}

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	output := addOutputFlag(command, "table", "json")
	command.RunE = func(*cobra.Command, []string) error {
		return show(command, output, map[string]string{"version": version}, func(w io.Writer) { fmt.Fprintln(w, "nri-nvidia-driver", version) })
	}
	return command
}

type outputFlag struct {
	format  string
	formats []string
}

func addOutputFlag(command *cobra.Command, formats ...string) *outputFlag {
	output := &outputFlag{formats[0], formats}
	command.Flags().VarP(output, "output", "o", "one of "+strings.Join(formats, ", "))
	return output
}

func (o *outputFlag) String() string { return o.format }
func (o *outputFlag) Type() string   { return "format" }

func (o *outputFlag) Set(text string) error {
	if o.format = strings.ToLower(strings.TrimSpace(text)); !slices.Contains(o.formats, o.format) {
		return fmt.Errorf("give %s", strings.Join(o.formats, " or "))
	}
	return nil
}

// show prints a result as JSON, or else as the columns that table writes.
func show[T any](command *cobra.Command, output *outputFlag, result T, table func(io.Writer)) error {
	if output.format == "json" {
		encoder := json.NewEncoder(command.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	columns := tabwriter.NewWriter(command.OutOrStdout(), 0, 0, 2, ' ', 0)
	table(columns)
	return columns.Flush()
}
