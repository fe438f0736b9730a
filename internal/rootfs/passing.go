package rootfs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// PassingFix is the fix for a passing error.
const PassingFix = "if this lasts, check the node's memory, its limit of open files and the kernel log"

var passing = []error{
	unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS, unix.EAGAIN, unix.EINTR, unix.EIO, unix.ETIMEDOUT,
}

// Passing reports whether an error says only that we could not look, and nothing of what is there.
func Passing(err error) bool {
	return slices.ContainsFunc(passing, func(known error) bool { return errors.Is(err, known) })
}
