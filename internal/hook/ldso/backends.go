package ldso

// GBM and VDPAU look for their back ends in a directory of their own.

import (
	"path"
	"slices"

	"nri-nvidia-driver/internal/driver/layout"
)

// backEnd is a link that must lead to one library of a set.
type backEnd struct {
	set                 *Libraries
	library, unsafePath string
}

// backEndsOf returns the links under the set's default directory and some more.
func (l *Loader) backEndsOf(set *Libraries, more []string) (links []backEnd) {
	defaultDir := l.DefaultDir(set.machine)
	for _, known := range layout.BackEnds {
		if defaultDir == "" || !set.Has(known.Library) {
			continue
		}
		for _, dir := range append([]string{defaultDir}, more...) {
			links = append(links, backEnd{set, known.Library, path.Join(dir, known.Path)})
		}
		if kind, name := path.Split(known.Path); kind == "gbm/" && set.machine == l.Machine {
			named := l.EnvPaths("GBM_BACKENDS_PATH")
			// A directory of 32-bit back ends must not get this one.
			if i := slices.IndexFunc(named, func(dir string) bool { return !l.isCompanionDir(path.Dir(dir)) }); i >= 0 {
				links = append(links, backEnd{set, known.Library, path.Join(named[i], name)})
			}
		}
	}
	return links
}

// AddFreeBackEnds makes those links of the native set that nothing is in the way of. It only saves Finish the time.
func (l *Loader) AddFreeBackEnds(set *Libraries, toFill []string) {
	for _, link := range l.backEndsOf(set, toFill) {
		_ = l.Image.AddSymlink(set.files[link.library], link.unsafePath)
	}
}

// linkBackEnds comes after the libraries, as the image's own link may lead through one of ours.
func (l *Loader) linkBackEnds() {
	for _, link := range l.backEnds {
		if !l.HasCreated(link.unsafePath) {
			l.LinkUnless(link.set.files[link.library], link.unsafePath, func() bool { return l.Wins(link.set, link.library, link.unsafePath) })
		}
	}
}
