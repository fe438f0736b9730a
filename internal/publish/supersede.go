package publish

import (
	"crypto/sha256"
	"io"
	"path"
	"strings"

	"nri-nvidia-driver/pkg/discover"
)

// Supersedes reports whether install should replace g: it has all that g has,
// and either more or the same files installed anew, which matters because the
// kernel binds no deleted file by itself. Nothing less will do, as an upgrade
// to another version removes and replaces files one at a time.
func (s *State) Supersedes(install *discover.Install, g *Generation) bool {
	published, found := contents(&g.Install), contents(install)
	better := len(found) > len(published)
	for name := range published {
		file, ok := found[name]
		if !ok {
			return false
		}
		bind, bound := g.Binds[name]
		if info, err := s.host.Stat(file.Source); !bound || (err == nil && identify(info) == bind) {
			continue
		}
		if !strings.HasSuffix(name, ".so."+g.Version) && s.digest(file.Source) != s.digest(path.Join(g.Dir, name)) {
			return false
		}
		better = true
	}
	return better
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
