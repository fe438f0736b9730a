package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/moby/sys/mountinfo"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/tree"
)

// OperatorTree is where a generation's usr is mounted for the operator. Its
// parent stays a plain directory, so that pods which mount that see each change.
const OperatorTree = tree.OperatorRoot + "/usr"

// ErrOperatorRootTaken means that something else lives where the operator looks.
var ErrOperatorRootTaken = errors.New(tree.OperatorRoot + " holds something that is not ours, and is left alone; unmount or empty it, and the driver appears there by itself")

// Expose shows a generation at the operator's driver root, unless it came from there.
func (s *State) Expose(g *Generation) error {
	if Exposed(s.host, g) {
		return nil
	}
	if err := s.Withdraw(); err != nil {
		return err
	}
	// A driver container that is being restarted will want its place back.
	if g.FromOperatorRoot() {
		return nil
	}
	if !s.operatorRootIsFree() {
		return ErrOperatorRootTaken
	}
	if err := s.mkdirAll(OperatorTree); err != nil {
		return explainDenied(err)
	}
	// No peer of the generation, or whatever is mounted here would cover that too.
	copied, err := sealedCopy(s.host, g.Tree())
	if err != nil {
		return err
	}
	defer copied.Close()
	return attach(int(copied.Fd()), s.host, OperatorTree)
}

// FromOperatorRoot reports whether g was found in the operator's driver root, under any of its names.
func (g *Generation) FromOperatorRoot() bool {
	return strings.HasPrefix(g.Install.NVML().Source, tree.OperatorRoot+"/")
}

// operatorRootIsFree reports whether our usr would cover nothing and join no
// other mount. What lies beside it, such as a pod's mount point, is no obstacle.
func (s *State) operatorRootIsFree() bool {
	for _, dir := range []string{tree.OperatorRoot, OperatorTree} {
		if info, err := s.host.Stat(dir); err == nil && info.IsMountRoot() {
			return false
		}
	}
	_, err := s.host.ReadDir(OperatorTree, 0)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}

// Exposed reports whether the operator's driver root shows g, whole.
func Exposed(host *rootfs.Root, g *Generation) bool {
	shown, err := host.Stat(OperatorTree)
	if err != nil {
		return false
	}
	original, err := host.Stat(g.Tree())
	return err == nil && original.ID() == shown.ID() && g.check(host, tree.OperatorRoot) == nil
}

// Withdraw takes our tree, and nobody else's, from the operator's driver root.
func (s *State) Withdraw() error { return withdraw(s.host) }

func withdraw(host *rootfs.Root) error {
	for isOurMount(host, OperatorTree) {
		if err := detach(host, OperatorTree); err != nil {
			return fmt.Errorf("cannot withdraw the driver: %w", explainDenied(err))
		}
	}
	return nil
}

// checkNotCovered fails while our tree lies under another mount, out of reach.
func checkNotCovered(host *rootfs.Root) error {
	if top, err := host.Stat(tree.OperatorRoot); err == nil && top.IsMountRoot() {
		cover := mountOf(top)
		beneath, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
			return m.Parent != cover.Parent || m.Mountpoint != cover.Mountpoint+"/usr" || m.Source != mountSource, false
		})
		if len(beneath) > 0 {
			return errors.New("another driver is mounted over ours at " + tree.OperatorRoot + "; stop its driver container, then run cleanup again")
		}
	}
	return nil
}
