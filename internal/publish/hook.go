package publish

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
)

const (
	hookDir  = "bin"
	hookFile = hookDir + "/" + layout.HookName
	// ownHookFile is the name that we call. Its number rises with the hook's flags, as
	// another release on the node puts its own hook under the plain name.
	ownHookFile = hookFile + "-2"
	// cdiHookFile is the stable path for the device plugin's NVIDIA_CDI_HOOK_PATH.
	cdiHookFile = hookDir + "/nvidia-cdi-hook"
)

// HookPaths returns the host paths of the hook under the name that we call, and the one that NVIDIA's specs do.
func HookPaths(stateDir string) (hook, cdiHook string) {
	return path.Join(stateDir, ownHookFile), path.Join(stateDir, cdiHookFile)
}

// FindHook returns the hook that was installed with this program.
func FindHook() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	// containerd refuses any other program directly in its plugin directory.
	dir := filepath.Dir(self)
	for _, subdir := range []string{".", "nri-nvidia-driver.d"} {
		candidate := filepath.Join(dir, subdir, layout.HookName)
		if _, err := os.Stat(candidate); err == nil {
			return candidate, nil
		}
	}
	return "", &problem.Error{
		Cause: fmt.Sprintf("%s is neither in %q nor in nri-nvidia-driver.d there", layout.HookName, dir),
		Fix:   "install both programs that make build puts in bin/",
	}
}

// HasHook reports whether the hook is in place under all of its names. It has an error only if it cannot tell.
func (s *State) HasHook() (bool, error) {
	for _, name := range []string{ownHookFile, cdiHookFile} {
		info, err := s.root.Stat(name)
		if rootfs.IsTransient(err) {
			return false, err
		}
		if err != nil || info.Size == 0 || info.Mode&0o777 != 0o755 {
			return false, nil //nolint:nilerr // it is missing
		}
	}
	return true, nil
}

// HookIsNoexec reports whether a mount forbids running the hook, in one view of the host.
func HookIsNoexec(view *rootfs.Root, stateDir string) bool {
	flags, _ := mountFlags(view, path.Join(stateDir, hookDir))
	return flags&unix.ST_NOEXEC != 0
}

// AllowHook mounts the hook's directory anew. Clearing the flag would not reach the host from a pod.
func (s *State) AllowHook() error {
	if err := errors.Join(detachAll(s.root, hookDir), s.root.MkdirAll(hookDir)); err != nil {
		return err
	}
	copied, err := executableCopy(s.root, hookDir, 0)
	if err != nil {
		return err
	}
	defer copied.Close()
	return s.root.Attach(int(copied.Fd()), hookDir)
}

// InstallHook copies the hook to where the runtime can run it.
func (s *State) InstallHook(source string) error {
	program, err := os.ReadFile(source)
	if err == nil {
		err = s.root.WriteFileAtomic(hookFile, program, 0o755)
	}
	if err == nil {
		err = s.root.Replace("link", ownHookFile, func(dir int, name string) error { return unix.Linkat(dir, layout.HookName, dir, name, 0) })
	}
	if target, _ := s.root.Readlink(cdiHookFile); err == nil && target != layout.HookName {
		err = s.root.Symlink(layout.HookName, cdiHookFile)
	}
	if err != nil {
		return fmt.Errorf("cannot install the hook in %q: %w", s.dir, err)
	}
	return nil
}
