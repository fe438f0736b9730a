package publish

import (
	"errors"
	"fmt"

	"nri-nvidia-driver/internal/rootfs"
	"nri-nvidia-driver/internal/tree"
)

// ErrOperatorRootTaken means that another driver lives where the operator looks.
var ErrOperatorRootTaken = errors.New(tree.OperatorRoot + " holds something that is not ours, and is left alone")

// Expose shows a generation at the operator's driver root.
func (s *State) Expose(g *Generation) error {
	if Exposed(s.host, g) {
		return nil
	}
	if err := s.Withdraw(); err != nil {
		return err
	}
	if err := s.MkdirAll(tree.OperatorRoot); err != nil {
		return explainDenied(err)
	}
	info, err := s.host.Stat(tree.OperatorRoot)
	if err != nil {
		return err
	}
	if _, err := s.host.ReadDir(tree.OperatorRoot, 0); err != nil || info.IsMountRoot() {
		return ErrOperatorRootTaken
	}
	// No peer of the generation, or a driver container mounted here would cover that too.
	copied, err := sealedCopy(s.host, g.Dir)
	if err != nil {
		return err
	}
	defer copied.Close()
	return attach(int(copied.Fd()), s.host, tree.OperatorRoot)
}

// Exposed reports whether the operator's driver root shows g, whole.
func Exposed(host *rootfs.Root, g *Generation) bool {
	shown, err := host.Stat(tree.OperatorRoot)
	if err != nil {
		return false
	}
	if original, err := host.Stat(g.Dir); err != nil || original.ID() != shown.ID() {
		return false
	}
	_, err = readGeneration(host, tree.OperatorRoot)
	return err == nil
}

// Withdraw takes our tree, and nobody else's, from the operator's driver root.
func (s *State) Withdraw() error { return withdraw(s.host) }

func withdraw(host *rootfs.Root) error {
	for isOurMount(host, tree.OperatorRoot) {
		if err := detach(host, tree.OperatorRoot); err != nil {
			return fmt.Errorf("cannot withdraw the driver: %w", explainDenied(err))
		}
	}
	return nil
}
