package rootfs

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// TransientFix is the fix for a transient error.
const TransientFix = "if this lasts, check the node's memory, its limit of open files and the kernel log"

var transient = []error{
	unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS, unix.EAGAIN, unix.EINTR, unix.EIO, unix.ETIMEDOUT,
}

// IsTransient reports whether an error says only that we could not look, and nothing of what is there.
func IsTransient(err error) bool {
	return slices.ContainsFunc(transient, func(known error) bool { return errors.Is(err, known) })
}
