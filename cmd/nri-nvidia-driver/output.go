package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
)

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
