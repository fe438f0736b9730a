package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/doctor"
)

func doctorCommand(cfg *config.Config) *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check each link from the kernel module to containers, and say how to fix it",
		Long:  "Check each link from the kernel module to containers, and say how to fix it.\nIt changes nothing. The exit code is 0 unless a check fails.",
		// Cobra's own check of the flags comes too late for the exit code of a bad command.
		Args: func(command *cobra.Command, args []string) error {
			return cmp.Or(cobra.NoArgs(command, args), command.ValidateFlagGroups())
		},
	}
	output := addOutputFlag(command, "table", "json")
	wait := command.Flags().Bool("wait", false, "block until the module and its files are usable, and check only those")
	cluster := command.Flags().Bool("cluster", false, "check all nodes and the GPU Operator through the Kubernetes API, and not this host")
	command.MarkFlagsMutuallyExclusive("wait", "cluster")
	command.RunE = func(*cobra.Command, []string) (err error) {
		var report doctor.Report
		switch {
		case *cluster:
			report, err = doctor.ExamineCluster(command.Context(), cfg)
		case *wait:
			report, err = doctor.Wait(command.Context(), cfg, func(obstacle doctor.Check) {
				logrus.WithField("fix", obstacle.Fix).Info("waiting: ", obstacle.Detail)
			})
		default:
			report, err = doctor.Examine(command.Context(), cfg)
		}
		if err == nil {
			err = show(command, output, report, func(w io.Writer) { printReport(w, report) })
		}
		if err == nil && !report.Healthy {
			return errReported
		}
		return err
	}
	return command
}

func printReport(w io.Writer, report doctor.Report) {
	for _, check := range report.Checks {
		fmt.Fprintf(w, "%s\t%s\t%s\n", strings.ToUpper(string(check.Status)), check.Name, check.Detail)
		if check.Fix != "" {
			fmt.Fprintf(w, "\t\tfix: %s\n", strings.ReplaceAll(check.Fix, "\n", "\n\t\t  "))
		}
	}
}
