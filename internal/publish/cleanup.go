package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
)

// Cleanup removes all that was published under a state directory, and returns
// the host paths that it removed. It also removes the given spec files, which
// outlast a reboot if they are on a disk.
func Cleanup(dir state.Dir, specs []string) ([]string, error) {
	c := &cleaner{host: dir.Host}
	s, err := dir.Inspect()
	if err == nil {
		defer s.Close()
		err = s.Lock()
	}
	switch {
	case err == nil:
		err = c.removeState(Publisher{State: s}, specs)
	case errors.Is(err, fs.ErrNotExist):
		if others := state.Mounted(dir.Host); len(others) > 0 {
			return nil, &problem.Error{
				Cause: fmt.Sprintf("the state directory on this node is %q, not %q", others[0], dir.Path),
				Fix:   fmt.Sprintf("run cleanup with --state-dir %q", others[0]),
			}
		}
		err = c.removeWhatNamesState(specs)
	}
	return c.removed, state.ExplainDenied(err)
}

type cleaner struct {
	host    *rootfs.Root
	removed []string
}

func (c *cleaner) removeState(p Publisher, specs []string) error {
	if p.DaemonRunning() {
		return &problem.Error{
			Cause: "nri-nvidia-driver is still running on this node and would publish again",
			Fix:   "stop or uninstall it first",
		}
	}
	if err := p.CheckPropagation(); err != nil {
		return err
	}
	var nodes, dirs []string
	for _, hostPath := range p.Created() {
		switch info, err := c.host.Lstat(hostPath); {
		case err != nil:
		case info.Is(unix.S_IFDIR):
			dirs = append(dirs, hostPath)
		case strings.HasPrefix(hostPath, "/dev/"):
			nodes = append(nodes, hostPath)
		case info.Is(unix.S_IFREG):
			specs = append(specs, hostPath)
		}
	}
	if err := errors.Join(c.removeWhatNamesState(specs), p.RemoveNodes(p.Nodes()), checkNotCovered(c.host)); err != nil {
		return err
	}
	if err := c.host.Detach(p.Path); err != nil {
		return err
	}
	c.removed = append(c.removed, p.Path+" (mount)")
	for _, dir := range dirs {
		// One that others have come to use is not empty, and stays.
		_ = c.host.Remove(dir)
	}
	for _, hostPath := range append(nodes, dirs...) {
		if _, err := c.host.Lstat(hostPath); errors.Is(err, fs.ErrNotExist) {
			c.removed = append(c.removed, hostPath)
		}
	}
	return nil
}

// removeWhatNamesState goes first, so that nothing outlives what it names.
func (c *cleaner) removeWhatNamesState(specs []string) error {
	for _, spec := range specs {
		existed, err := c.host.RemoveAtomic(spec)
		if err != nil {
			return err
		}
		if existed {
			c.removed = append(c.removed, spec)
		}
	}
	exposed, _ := state.IsOurMount(c.host, OperatorTree)
	err := withdraw(c.host)
	if exposed && err == nil {
		c.removed = append(c.removed, OperatorTree+" (mount)")
	}
	return err
}
