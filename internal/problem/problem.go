// Package problem is the one error type that tells a person what is wrong and what to do about it.
package problem

import (
	"errors"
	"fmt"
	"strings"
)

type Error struct {
	Cause, Fix string
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return e.Cause
	}
	return e.Cause + "; " + e.Fix
}

// Matching returns an error with the text of e, in which errors.Is also finds another.
func (e *Error) Matching(other error) error { return fmt.Errorf("%w%.0w", e, other) }

// Wrap adds a fix to an error, unless it is nil or has a more exact one already.
func Wrap(err error, fix string) error {
	if err == nil || Of(err).Fix != "" {
		return err
	}
	return (&Error{Cause: err.Error(), Fix: fix}).Matching(err)
}

// Extend adds what follows from an error to its cause.
func Extend(err error, consequence string) error {
	parts := Of(err)
	parts.Cause += ", " + consequence
	return parts.Matching(err)
}

// Of takes any error apart. What was wrapped around it becomes part of the cause. Nil gives the zero Error.
func Of(err error) Error {
	if err == nil {
		return Error{}
	}
	inner, ok := errors.AsType[*Error](err)
	if !ok || inner.Fix == "" {
		return Error{Cause: err.Error()}
	}
	return Error{Cause: strings.Replace(err.Error(), "; "+inner.Fix, "", 1), Fix: inner.Fix}
}
