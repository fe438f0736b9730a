package publish

import (
	"fmt"
	"os"
	"path"
	"path/filepath"

	"nri-nvidia-driver/internal/tree"
)

const (
	hookFile = "bin/" + tree.HookName
	// cdiHookFile is the stable path for the device plugin's NVIDIA_CDI_HOOK_PATH.
	cdiHookFile = "bin/nvidia-cdi-hook"
)

// HookPaths returns the host paths of the hook under its two names.
func HookPaths(stateDir string) (hook, cdiHook string) {
	return path.Join(stateDir, hookFile), path.Join(stateDir, cdiHookFile)
}

// FindHook returns the hook that was installed with this program.
func FindHook() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	// containerd refuses any other program directly in its plugin directory.
	dir := filepath.Dir(self)
	for _, candidate := range []string{filepath.Join(dir, tree.HookName), filepath.Join(dir, "nri-nvidia-driver.d", tree.HookName)} {
		if _, err := os.Stat(candidate); err == nil {
			return candidate, nil
		}
	}
	return "", fmt.Errorf("%s is neither in %q nor in nri-nvidia-driver.d there; install both programs that make build puts in bin/", tree.HookName, dir)
}

// HasHook reports whether the hook is in place under both of its names.
func (s *State) HasHook() bool {
	info, err := s.root.Stat(cdiHookFile)
	return err == nil && info.Size > 0 && info.Mode&0o777 == 0o755
}

// InstallHook copies the hook to where the runtime can run it.
func (s *State) InstallHook(source string) error {
	program, err := os.ReadFile(source)
	if err == nil {
		err = s.root.WriteFileAtomic(hookFile, program, 0o755)
	}
	if target, _ := s.root.Readlink(cdiHookFile); err == nil && target != tree.HookName {
		err = s.root.Symlink(tree.HookName, cdiHookFile)
	}
	if err != nil {
		return fmt.Errorf("cannot install the hook in %q: %w", s.dir, err)
	}
	return nil
}
