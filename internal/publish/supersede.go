package publish

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/pkg/discover"
)

// Supersedes reports whether install should replace g: it has all that g has,
// and either more or the same files installed anew, which matters because the
// kernel binds no deleted file by itself. Nothing less will do, as an upgrade
// to another version removes and replaces files one at a time. The error names
// a file by which install falls short.
func (s *State) Supersedes(install *discover.Install, g *Generation) (bool, error) {
	published, found := contents(&g.Install), contents(install)
	better, reinstalled, doubtful := len(found) > len(published), true, ""
	for _, name := range slices.Sorted(maps.Keys(published)) {
		file, ok := found[name]
		if !ok {
			return false, diverged(published[name].Source, "is gone or no longer fits", g)
		}
		versioned := strings.HasSuffix(name, ".so."+g.Version)
		bind, bound := g.Binds[name]
		if info, err := s.host.Stat(file.Source); !bound || (err == nil && identify(info) == bind) {
			reinstalled = reinstalled && !versioned
			continue
		}
		better = true
		// Discovery has checked the version in nvidia-smi.
		if !versioned && file.Name != install.Programs[0].Name && s.digest(file.Source) != s.digest(path.Join(g.Dir, name)) {
			doubtful = file.Source
		}
	}
	// Once every library with a version is new, the rest is a rebuild of that version too.
	if doubtful != "" && !reinstalled {
		return false, diverged(doubtful, "has changed and may not fit", g)
	}
	return better, nil
}

func diverged(source, how string, g *Generation) error {
	return &discover.Error{
		Cause: fmt.Sprintf("the host's %q %s the loaded module %s", source, how, g.Version),
		Fix:   "reboot the node, or install all of " + g.Version + " again",
	}
}

// digest sums as much of a host file as can be read.
func (s *State) digest(hostPath string) string {
	sum := sha256.New()
	if file, size, err := s.host.OpenRegular(hostPath); err == nil {
		defer file.Close()
		_, _ = io.Copy(sum, io.NewSectionReader(file, 0, size))
	}
	return string(sum.Sum(nil))
}
