package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// stepDeadline allows for a cold import of PyTorch on a slow disk, twice.
const stepDeadline = 8 * time.Minute

type status string

const (
	passed     status = "PASSED"
	failed     status = "FAILED"
	notAllowed status = "NOT ALLOWED"
	// absent is for software that the machine lacks, which makes no step.
	absent status = ""
)

// outcome is how a step ended, with what there is to show for it.
type outcome struct {
	status status
	detail string
}

func (s status) because(format string, args ...any) outcome {
	return outcome{s, fmt.Sprintf(format, args...)}
}

// report prints each step as it ends.
type report struct {
	out      io.Writer
	deadline time.Duration
	counts   map[status]int
	absent   []string
}

// step runs work, and lets the next step be tried whatever becomes of it. If the
// harness gives up, the step ends as onAbort.
func (r *report) step(title string, onAbort status, work func() outcome) outcome {
	ended := make(chan outcome, 1)
	go func() {
		defer func() {
			if reason := recover(); reason != nil {
				ended <- onAbort.because("%v", reason)
			}
		}()
		ended <- work()
	}()
	var result outcome
	select {
	case result = <-ended:
	case <-time.After(r.deadline):
		result = failed.because("It did not end within %s.", r.deadline)
	}
	if result.status == absent {
		r.absent = append(r.absent, result.detail)
		return result
	}
	r.counts[result.status]++
	fmt.Fprintf(r.out, "\n%s: %s\n", result.status, title)
	for line := range strings.Lines(strings.TrimSpace(result.detail)) {
		fmt.Fprintln(r.out, strings.TrimRight("    "+line, " \n"))
	}
	return result
}

// finish prints the sum, and returns the exit code.
func (r *report) finish() int {
	if len(r.absent) > 0 {
		fmt.Fprintf(r.out, "\nNot on this machine, and so not tried: %s.\n", strings.Join(r.absent, ", "))
	}
	fmt.Fprintf(r.out, "\nSteps: %d passed, %d failed, %d not allowed by the machine.\n", r.counts[passed], r.counts[failed], r.counts[notAllowed])
	switch {
	case r.counts[failed] > 0:
		return exitFailed
	case r.counts[notAllowed] > 0:
		return exitNotAllowed
	}
	return 0
}

// aborter makes the harness end a step instead of the program.
type aborter struct{}

func (aborter) Helper()                           {}
func (aborter) Logf(string, ...any)               {}
func (aborter) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
