package publish

import (
	"bytes"
	"crypto/sha256"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

// Change is how one of the host's files relates to a generation.
type Change int

// The changes.
const (
	Unchanged Change = iota
	// Gone also stands for a file that no longer fits the module.
	Gone
	Added
	// Renewed is another file that is known to fit: it names the version, has the
	// same content, or is a manifest, which names no version.
	Renewed
	// Altered is another file, of which nothing tells the version.
	Altered
	// Linked is the same file, with a name more.
	Linked
)

// Comparison is one file of a generation or of the host.
type Comparison struct {
	Source string
	Change Change
	// Versioned is set for a library that has the driver's version in its name.
	Versioned bool
}

// Compare tells, in the order of their names, how the host's files differ from a generation's.
func (p Publisher) Compare(install *discover.Install, g *Generation) []Comparison {
	published, found := contents(&g.Install), contents(install)
	all := maps.Clone(published)
	maps.Copy(all, found)
	var files []Comparison
	for _, name := range slices.Sorted(maps.Keys(all)) {
		file := Comparison{Source: all[name].Source, Versioned: strings.HasSuffix(name, ".so."+g.Version)}
		_, isFound := found[name]
		if _, isPublished := published[name]; !isFound {
			file.Change = Gone
		} else if !isPublished {
			file.Change = Added
		} else {
			// Discovery has checked the version in nvidia-smi.
			namesVersion := file.Versioned || found[name].Name == install.Programs[0].Name
			file.Change = p.change(g, name, found[name], namesVersion)
			isNew := func(link string) bool { return !slices.Contains(published[name].Links, link) }
			if file.Change == Unchanged && slices.ContainsFunc(found[name].Links, isNew) {
				file.Change = Linked
			}
		}
		files = append(files, file)
	}
	return files
}

func (p Publisher) change(g *Generation, name string, file discover.File, namesVersion bool) Change {
	published := path.Join(g.Dir, name)
	bind, bound := g.Binds[name]
	if !bound {
		// With no source it is our fallback, which is no better than a manifest that the host once had.
		content, err := p.Host.ReadFile(published, state.MaxRecordSize)
		if err != nil || file.Source == "" || bytes.Equal(content, file.Content) {
			return Unchanged
		}
		return Renewed
	}
	if info, err := p.Host.Stat(file.Source); err != nil || identify(info) == bind {
		return Unchanged
	}
	if namesVersion || p.digest(file.Source) == p.digest(published) {
		return Renewed
	}
	return Altered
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
