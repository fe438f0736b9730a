package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/reconcile"
	"nri-nvidia-driver/pkg/cdi"
)

func cdiCommand(cfg *config.Config) *cobra.Command {
	generate := &cobra.Command{
		Use:   "generate",
		Short: "Publish the driver and write CDI specs that work with no daemon",
		Long: `Publish the driver and write CDI specs that work with no daemon, until the next
reboot or module reload. With --output json or yaml, one spec is printed instead
of written. Either way it needs root, as the specs name what it mounts.`,
	}
	output := addOutputFlag(generate, "table", "json", "yaml")
	management := generate.Flags().Bool("management", false, "print the spec of "+cdi.KindManagement+" instead of "+cdi.KindGPU)
	generate.Args = func(command *cobra.Command, args []string) error {
		if output.format == "table" && *management {
			return errors.New("--management chooses the spec to print; add --output json or yaml, or leave it out to write both specs")
		}
		return cobra.NoArgs(command, args)
	}
	generate.RunE = func(*cobra.Command, []string) error {
		outcome, err := reconcile.Once(generate.Context(), cfg, output.format == "table", logrus.StandardLogger())
		if err != nil {
			return err
		}
		kind := cdi.KindGPU
		if *management {
			kind = cdi.KindManagement
		}
		spec, err := outcome.Catalog.Spec(kind)
		if err != nil {
			return err
		}
		if output.format == "yaml" {
			return yaml.NewEncoder(generate.OutOrStdout()).Encode(spec)
		}
		return show(generate, output, spec, func(w io.Writer) { printSpecFiles(w, outcome.Specs) })
	}
	command := &cobra.Command{Use: "cdi", Short: "Work with CDI specs", Args: cobra.NoArgs}
	command.RunE = func(*cobra.Command, []string) error { return command.Help() }
	command.AddCommand(generate)
	return command
}

func printSpecFiles(w io.Writer, files []specdir.File) {
	for _, file := range files {
		state := "written"
		if file.Foreign {
			state = "another program's; remove it to have ours written"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", file.Kind, file.Path, state)
	}
}
