package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
)

// OperatorTree is where a generation's usr is mounted for the operator. Its
// parent stays a plain directory, so that pods which mount that see each change.
// The parent has no dev directory, which makes the operator use the host's.
const OperatorTree = layout.OperatorRoot + "/usr"

// OperatorRoot is what the operator's driver root holds.
type OperatorRoot struct {
	// Ours is set for a tree that we or another daemon have put there.
	Ours bool
	// Taken is set if our tree would cover something else, or join another mount.
	Taken bool
	// Tree is the tree's identity, as in Generation.TreeID.
	Tree rootfs.FileID
}

// InspectOperatorRoot has an error only if it cannot tell. What lies beside our
// tree, such as a pod's mount point, is no obstacle.
func InspectOperatorRoot(host *rootfs.Root) (found OperatorRoot, err error) {
	if found.Ours, err = state.IsOurMount(host, OperatorTree); err != nil {
		return found, err
	}
	if info, err := host.Stat(OperatorTree); err == nil {
		found.Tree, found.Taken = info.ID(), info.IsMountRoot() && !found.Ours
	}
	if info, err := host.Stat(layout.OperatorRoot); err == nil && info.IsMountRoot() {
		found.Taken = true
	}
	if !found.Ours {
		if _, err := host.ReadDir(OperatorTree, 0); rootfs.IsTransient(err) {
			return found, err
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			found.Taken = true
		}
	}
	return found, nil
}

// Expose shows a generation at the operator's driver root, in place of any other of ours. Nil shows none.
func (p Publisher) Expose(g *Generation) error {
	if g == nil {
		return withdraw(p.Host)
	}
	if err := withdrawTree(p.Host); err != nil {
		return err
	}
	if err := p.MkdirAll(OperatorTree); err != nil {
		return state.ExplainDenied(err)
	}
	// No peer of the generation, or whatever is mounted here would cover that too.
	return mount.Bind(p.Host, g.Tree(), OperatorTree, unix.MOUNT_ATTR_RDONLY)
}

// FromOperatorRoot reports whether g was found in the operator's driver root, under any of its names.
func (g *Generation) FromOperatorRoot() bool {
	return strings.HasPrefix(g.Install.NVML().Source, layout.OperatorRoot+"/")
}

// withdraw takes what is ours, and nobody else's, from the operator's driver root.
func withdraw(host *rootfs.Root) error {
	if err := withdrawSockets(host); err != nil {
		return fmt.Errorf("cannot withdraw the daemons' sockets: %w", state.ExplainDenied(err))
	}
	return withdrawTree(host)
}

func withdrawTree(host *rootfs.Root) error {
	for {
		ours, err := state.IsOurMount(host, OperatorTree)
		if !ours {
			return err
		}
		if err := host.Detach(OperatorTree); err != nil {
			return fmt.Errorf("cannot withdraw the driver: %w", state.ExplainDenied(err))
		}
	}
}

// checkNotCovered fails while our tree lies under another mount, out of reach.
func checkNotCovered(host *rootfs.Root) error {
	if top, err := host.Stat(layout.OperatorRoot); err == nil && top.IsMountRoot() {
		cover, _ := mount.Of(top)
		beneath, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
			return m.Parent != cover.Parent || m.Mountpoint != cover.Mountpoint+"/usr" || m.Source != layout.MountSource, false
		})
		if len(beneath) > 0 {
			return &problem.Error{
				Cause: "another driver is mounted over ours at " + layout.OperatorRoot,
				Fix:   "stop its driver container, then run cleanup again",
			}
		}
	}
	return nil
}
