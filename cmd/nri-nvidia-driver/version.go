package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	output := addOutputFlag(command, "table", "json")
	command.RunE = func(*cobra.Command, []string) error {
		return show(command, output, map[string]string{"version": version}, func(w io.Writer) { fmt.Fprintln(w, "nri-nvidia-driver", version) })
	}
	return command
}
