// Package problem makes and takes apart the one error type that tells a person what
// is wrong and what to do about it.
package problem

import (
	"errors"
	"fmt"
	"strings"

	"nri-nvidia-driver/pkg/discover"
)

// Error is a cause and its fix.
type Error = discover.Error

// Wrap adds a fix to an error, unless it is nil or has a more exact one already.
// errors.Is still finds the original.
func Wrap(err error, fix string) error {
	if err == nil || Of(err).Fix != "" {
		return err
	}
	return reword(err, Error{Cause: err.Error(), Fix: fix})
}

// Extend adds what follows from an error to its cause.
func Extend(err error, consequence string) error {
	parts := Of(err)
	parts.Cause += ", " + consequence
	return reword(err, parts)
}

// Of takes any error apart. What was wrapped around it becomes part of the cause.
func Of(err error) Error {
	inner, ok := errors.AsType[*Error](err)
	if !ok || inner.Fix == "" {
		return Error{Cause: err.Error()}
	}
	return Error{Cause: strings.Replace(err.Error(), "; "+inner.Fix, "", 1), Fix: inner.Fix}
}

// reword keeps the original in the chain, and prints none of it.
func reword(original error, words Error) error { return fmt.Errorf("%w%.0w", &words, original) }
