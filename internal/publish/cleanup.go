package publish

import (
	"errors"
	"io/fs"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/tree"
)

// Cleanup removes all that was published under a state directory, and returns
// the host paths that it removed. removeSpecs runs first, so that no spec
// outlives what it names.
func Cleanup(host *rootfs.Root, dir string, removeSpecs func() ([]string, error)) ([]string, error) {
	s, err := Inspect(host, dir)
	if errors.Is(err, fs.ErrNotExist) {
		removed, err := removeSpecs()
		return removed, errors.Join(err, withdraw(host))
	}
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if err := s.acquire(); err != nil {
		return nil, explainDenied(err)
	}
	if s.DaemonRunning() {
		return nil, errors.New("nri-nvidia-driver is still running on this node and would publish again; stop or uninstall it first")
	}
	if err := CheckPropagation(host, dir); err != nil {
		return nil, err
	}
	removed, err := removeSpecs()
	if err != nil {
		return removed, err
	}
	created := s.created()
	if isOurMount(host, tree.OperatorRoot) {
		removed = append(removed, tree.OperatorRoot+" (mount)")
	}
	if err := errors.Join(s.Withdraw(), s.SyncNodes(nil), s.checkNotCovered()); err != nil {
		return removed, err
	}
	if err := detach(host, dir); err != nil {
		return removed, err
	}
	removed = append(removed, dir+" (mount)")
	for _, hostPath := range created {
		if info, err := host.Lstat(hostPath); err == nil && info.Is(unix.S_IFDIR) {
			// One that others have come to use is not empty, and stays.
			_ = host.Remove(hostPath)
		}
		if _, err := host.Lstat(hostPath); errors.Is(err, fs.ErrNotExist) {
			removed = append(removed, hostPath)
		}
	}
	return removed, nil
}

// checkNotCovered fails while our tree lies under another mount, out of reach.
func (s *State) checkNotCovered() error {
	if top, err := s.host.Stat(tree.OperatorRoot); err == nil && top.IsMountRoot() {
		cover := mountOf(top)
		beneath, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
			return m.ID != cover.Parent || m.Source != mountSource, false
		})
		if len(beneath) > 0 {
			return errors.New("another driver is mounted over ours at " + tree.OperatorRoot + "; stop its driver container, then run cleanup again")
		}
	}
	return nil
}
