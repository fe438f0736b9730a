package publish

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

// Supersedes reports whether the host's files should replace a generation. They must include all
// of its files, and add or reinstall at least one; the kernel binds no deleted file by itself.
// A partial set means that an upgrade is under way, and the error names a missing or altered file.
func (p Publisher) Supersedes(install *discover.Install, g *Generation) (newer bool, err error) {
	misfit := func(file discover.File, how string) error {
		return &problem.Error{
			Cause: fmt.Sprintf("the host's %q %s the loaded module %s", file.Source, how, g.Version),
			Fix:   "reboot the node, or install all of " + g.Version + " again",
		}
	}
	published, found := Contents(&g.Install), Contents(install)
	// Once every library with a version is new, the rest is a rebuild of that version too.
	rebuilt := true
	for _, name := range slices.Sorted(maps.Keys(published)) {
		file, exists := found[name]
		if !exists {
			return false, misfit(published[name], "is gone or no longer fits")
		}
		changed, versioned := p.hasChanged(g, name, file), strings.HasSuffix(name, ".so."+g.Version)
		rebuilt = rebuilt && (changed || !versioned)
		newer = newer || changed || slices.ContainsFunc(file.Links, func(link string) bool { return !slices.Contains(published[name].Links, link) })
		// Manifests name no version, and discovery has checked the one in nvidia-smi.
		knownToFit := versioned || file.Content != nil || file.Name == install.SMI().Name
		if err == nil && changed && !knownToFit && p.digest(file.Source) != p.digest(path.Join(g.Dir, name)) {
			err = misfit(file, "has changed and may not fit")
		}
	}
	if err != nil && !rebuilt {
		return false, err
	}
	return newer || len(found) > len(published), nil
}

func (p Publisher) hasChanged(g *Generation, name string, file discover.File) bool {
	if bind, bound := g.Binds[name]; bound {
		info, err := p.Host.Stat(file.Source)
		return err == nil && identify(info) != bind
	}
	// With no source it is our fallback, which is no better than a manifest that the host once had.
	content, err := p.Host.ReadFile(path.Join(g.Dir, name), state.MaxRecordSize)
	return err == nil && file.Source != "" && !bytes.Equal(content, file.Content)
}

// digest sums as much of a host file as can be read.
func (p Publisher) digest(hostPath string) string {
	sum := sha256.New()
	if file, size, err := p.Host.OpenRegular(hostPath); err == nil {
		defer file.Close()
		_, _ = io.Copy(sum, io.NewSectionReader(file, 0, size))
	}
	return string(sum.Sum(nil))
}
