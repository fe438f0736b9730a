package modprobe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// timeout leaves room for the main module to probe many GPUs.
const timeout = time.Minute

// Withheld returns why this process loads no module, or nil.
func Withheld(enabled bool) error {
	if !enabled {
		return &problem.Error{Cause: "we are told to load no module", Fix: "load it on the host, or set --load-modules=true"}
	}
	// Talos keeps this from everything that containerd starts.
	if allowed, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_MODULE, 0, 0, 0); allowed != 1 {
		return &problem.Error{Cause: "the host does not let us load modules", Fix: "load it on the host"}
	}
	return nil
}

// nvidiaFlags are how nvidia-modprobe is told each module. With none it loads the main one.
var nvidiaFlags = map[discover.ModuleName][]string{discover.ModuleUVM: {"-u"}, discover.ModuleModeset: {"-m"}}

// Host runs programs under its root, where they find the host's own modules and options.
type Host struct {
	Root   *rootfs.Root
	Driver *discover.Host
}

// Run loads one module. modprobe goes first, as it says why it fails and changes no device node.
func (h Host) Run(ctx context.Context, programs discover.Modprobe, name discover.ModuleName) (failure error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, command := range [][]string{{programs.Generic, string(name)}, append([]string{programs.NVIDIA}, nvidiaFlags[name]...)} {
		if command[0] == "" || ctx.Err() != nil {
			continue
		}
		// An unload may have overtaken us, and either program would bring the main module back.
		if name != discover.ModuleMain && !h.Driver.ModuleIsLive() {
			return errors.New("the nvidia module is gone, or is being unloaded")
		}
		err := h.run(ctx, programs.Root, command)
		if err == nil {
			return nil
		}
		failure = cmp.Or(failure, fmt.Errorf("the host's %q has failed: %w", strings.Join(command, " "), err))
	}
	return cmp.Or(failure, ctx.Err())
}

func (h Host) run(ctx context.Context, hostRoot string, command []string) error {
	root, err := h.Root.RealPath(hostRoot)
	if err != nil {
		return err
	}
	// It is not killed, as it may be an install command of the host's, half done.
	child := exec.Command(command[0], command[1:]...)
	child.Dir, child.Env = "/", []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}
	child.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
	// What it starts in turn may keep its output open.
	child.WaitDelay = time.Second
	done := make(chan error, 1)
	go func() {
		output, err := child.CombinedOutput()
		if child.ProcessState != nil && child.ProcessState.Success() {
			err = nil
		} else if said := strings.TrimSpace(string(output)); said != "" {
			err = fmt.Errorf("%.300q", said)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("it has not ended within %s", timeout)
	}
}
