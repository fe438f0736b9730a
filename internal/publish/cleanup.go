package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/state"
)

// Cleanup removes all that was published under a state directory, and returns the host
// paths that it removed. It also removes our specs, which outlast a reboot if they are on a disk.
func Cleanup(dir state.Dir, specDir specdir.Dir) (removed []string, err error) {
	var specs []string
	for _, kind := range specdir.Kinds {
		specs = append(specs, specDir.File(kind))
	}
	s, err := dir.Inspect()
	if err == nil {
		defer s.Close()
		err = s.Lock()
	}
	switch {
	case err == nil:
		removed, err = Publisher{State: s}.removeState(specs)
	case errors.Is(err, fs.ErrNotExist):
		if others := state.Mounted(dir.Host); len(others) > 0 {
			return nil, &problem.Error{
				Cause: fmt.Sprintf("the state directory on this node is %q, not %q", others[0], dir.Path),
				Fix:   fmt.Sprintf("run cleanup with --state-dir %q", others[0]),
			}
		}
		removed, err = removeReferences(dir.Host, specs)
	}
	return removed, state.ExplainDenied(err)
}

func (p Publisher) removeState(specs []string) (removed []string, err error) {
	if p.DaemonRunning() {
		return nil, &problem.Error{Cause: "nri-nvidia-driver is still running on this node and would publish again", Fix: "stop or uninstall it first"}
	}
	if err := p.CheckPropagation(); err != nil {
		return nil, err
	}
	var made []string
	for _, hostPath := range p.Created() {
		if info, err := p.Host.Lstat(hostPath); err == nil && info.Is(unix.S_IFREG) && !strings.HasPrefix(hostPath, "/dev/") {
			specs = append(specs, hostPath)
		} else if err == nil {
			made = append(made, hostPath)
		}
	}
	removed, err = removeReferences(p.Host, specs)
	for _, node := range p.Nodes() {
		err = errors.Join(err, p.RemoveNode(node))
	}
	if err := errors.Join(err, checkNotCovered(p.Host)); err != nil {
		return removed, err
	}
	if err := p.Host.Detach(p.Path); err != nil {
		return removed, err
	}
	removed = append(removed, p.Path+" (mount)")
	for _, hostPath := range made {
		// A directory that others have come to use is not empty, and stays.
		if info, err := p.Host.Lstat(hostPath); errors.Is(err, fs.ErrNotExist) || (err == nil && info.Is(unix.S_IFDIR) && p.Host.Remove(hostPath) == nil) {
			removed = append(removed, hostPath)
		}
	}
	return removed, nil
}

// removeReferences goes first, so that nothing outlives what it names.
func removeReferences(host *rootfs.Root, specs []string) (removed []string, err error) {
	for _, spec := range specs {
		if existed, err := host.RemoveAtomic(spec); err != nil {
			return removed, err
		} else if existed {
			removed = append(removed, spec)
		}
	}
	exposed, _ := state.IsOurMount(host, OperatorTree)
	if err = withdraw(host); exposed && err == nil {
		removed = append(removed, OperatorTree+" (mount)")
	}
	return removed, err
}
