package publish

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/mount"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
)

// stableHookNames lead to the elected writer's hook. The second is for NVIDIA_CDI_HOOK_PATH.
var stableHookNames = []string{layout.HookName, "nvidia-cdi-hook"}

type Hook struct {
	source string
	// Name is its path in the state directory. That has its checksum, so that each daemon calls its own.
	Name string
}

// StableHook stands for whichever hook is installed.
var StableHook = Hook{Name: path.Join(state.HookDir, layout.HookName)}

// FindHook looks beside this program.
func FindHook() (Hook, error) {
	self, err := os.Executable()
	if err != nil {
		return Hook{}, err
	}
	// containerd refuses any other program directly in its plugin directory.
	for _, subdir := range []string{".", "nri-nvidia-driver.d"} {
		source := path.Join(path.Dir(self), subdir, layout.HookName)
		if program, err := os.Open(source); err == nil {
			defer program.Close()
			sum := crc32.NewIEEE()
			_, err := io.Copy(sum, program)
			return Hook{source, fmt.Sprintf("%s-%08x", StableHook.Name, sum.Sum32())}, err
		}
	}
	return Hook{}, &problem.Error{
		Cause: fmt.Sprintf("%s is neither in %q nor in nri-nvidia-driver.d there", layout.HookName, path.Dir(self)),
		Fix:   "install both programs that make build puts in bin/",
	}
}

// HookState is how far the hook is installed.
type HookState int

const (
	HookMissing HookState = iota
	// HookBorrowed works, but another build's writer has made our name a link to its own.
	HookBorrowed
	// HookUnlinked is ours, but the stable names lead to another.
	HookUnlinked
	HookReady
)

// InspectHook has an error only if it cannot tell.
func (p Publisher) InspectHook() (HookState, error) {
	own, err := p.Root.Stat(p.Hook.Name)
	if rootfs.IsTransient(err) {
		return HookMissing, err
	}
	isOther := func(name string) bool {
		info, err := p.Root.Stat(path.Join(state.HookDir, name))
		return err != nil || info.ID() != own.ID()
	}
	switch target, _ := p.Root.Readlink(p.Hook.Name); {
	case own == nil, own.Size == 0, own.Mode&0o777 != 0o755, target == "" && !own.IsMountRoot() && p.deniesRunning():
		return HookMissing, nil
	case target != "" && p.Hook != StableHook:
		return HookBorrowed, nil
	case slices.ContainsFunc(stableHookNames, isOther):
		return HookUnlinked, nil
	}
	return HookReady, nil
}

// InstallHook copies the hook to where the runtime can run it.
func (p Publisher) InstallHook() error {
	program, err := os.Open(p.Hook.source)
	if err == nil {
		defer program.Close()
		p.clearHookName(p.Hook.Name)
		err = p.Root.WriteFileAtomic(p.Hook.Name, program, 0o755)
	}
	if err == nil && p.deniesRunning() {
		err = p.Root.Bind(int(program.Fd()), p.Hook.Name, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
	}
	if err != nil {
		return fmt.Errorf("cannot install the hook in %q: %w", p.Path, err)
	}
	// For a follower that has the directory to itself.
	for _, name := range stableHookNames {
		_ = p.Root.AddSymlink(path.Base(p.Hook.Name), path.Join(state.HookDir, name))
	}
	return nil
}

// deniesRunning is true under Talos's SELinux policy, where containerd may run nothing that it
// or its plugins have written. The original then goes over the copy, and brings its label.
func (p Publisher) deniesRunning() bool {
	return !HookIsNoexec(p.Dir) && errors.Is(p.Root.InParent("run", p.Hook.Name, func(dir int, name string) error {
		return unix.Faccessat2(dir, name, unix.X_OK, 0)
	}), unix.EACCES)
}

// LinkHook makes every other name lead to our hook. Saved specs may have those of earlier builds, whose files would fill the tmpfs.
func (p Publisher) LinkHook() error {
	entries, failure := p.Root.ReadDir(state.HookDir, state.MaxEntries)
	names, own := slices.Clone(stableHookNames), path.Base(p.Hook.Name)
	for _, entry := range entries {
		if name := entry.Name(); name != own && strings.HasPrefix(name, layout.HookName+"-") {
			names = append(names, name)
		}
	}
	for _, name := range names {
		p.clearHookName(path.Join(state.HookDir, name))
		failure = errors.Join(failure, p.Root.Symlink(own, path.Join(state.HookDir, name)))
	}
	return failure
}

// clearHookName removes a mount or a directory, which no rename could replace.
func (p Publisher) clearHookName(name string) {
	_ = mount.DetachAll(p.Root, name)
	if p.Root.Has(name, unix.S_IFDIR) {
		_ = p.Root.RemoveAll(name, state.MaxEntries)
	}
}

// HookIsNoexec reports whether a mount forbids running the hook, in one view of the host.
func HookIsNoexec(view state.Dir) bool {
	flags, _ := mount.Flags(view.Host, view.Join(state.HookDir))
	return flags&unix.ST_NOEXEC != 0
}

// AllowHook mounts the hook's directory anew. Clearing the flag would not reach the host from a pod.
func (p Publisher) AllowHook() error {
	if err := errors.Join(mount.DetachAll(p.Root, state.HookDir), p.Root.MkdirAll(state.HookDir)); err != nil {
		return err
	}
	return mount.Bind(p.Root, state.HookDir, state.HookDir, 0)
}
