package daemon

import (
	"bytes"
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// kernelEvents is the netlink group of the kernel's own announcements.
const kernelEvents = 1

// watchModules signals when the kernel announces that one of NVIDIA's modules has come
// or gone. That only brings the next poll forward, so it may as well never signal.
func watchModules(ctx context.Context) <-chan struct{} {
	fd, err := unix.Socket(
		unix.AF_NETLINK,
		unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK,
		unix.NETLINK_KOBJECT_UEVENT,
	)
	if err != nil {
		return nil
	}
	socket := os.NewFile(uintptr(fd), "uevents")
	context.AfterFunc(ctx, func() { socket.Close() })
	if unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: kernelEvents}) != nil {
		return nil
	}
	changed := make(chan struct{}, 1)
	go func() {
		// The first line is enough: ACTION@PATH.
		for event := make([]byte, 64); ; {
			size, err := socket.Read(event)
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			if bytes.Contains(event[:size], []byte("@/module/nvidia")) {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}
	}()
	return changed
}
