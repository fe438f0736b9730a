package ldso

import (
	"path"
	"slices"

	"nri-nvidia-driver/internal/driver/layout"
)

// LinkBackEnds serves GBM and VDPAU, which look in a directory of their own. It does so under
// each default directory and those from LinkDirectories, and needs nothing of Install.
func (l *Loader) LinkBackEnds(sets []*Libraries, toFill []string) {
	for _, set := range sets {
		if dir := l.DefaultDir(set.machine); dir != "" {
			l.linkBackEnds(set, dir)
		}
	}
	l.linkBackEnds(sets[0], toFill...)
}

func (l *Loader) linkBackEnds(set *Libraries, libDirs ...string) {
	for _, backEnd := range layout.BackEnds {
		var links []string
		for _, dir := range libDirs {
			links = append(links, path.Join(dir, backEnd.Path))
		}
		if kind, name := path.Split(backEnd.Path); kind == "gbm/" && set.machine == l.Machine {
			named := l.EnvPaths("GBM_BACKENDS_PATH")
			// A directory of 32-bit back ends must not get this one.
			if i := slices.IndexFunc(named, func(dir string) bool { return !l.isCompanionDir(path.Dir(dir)) }); i >= 0 {
				links = append(links, path.Join(named[i], name))
			}
		}
		for _, link := range links {
			if set.Has(backEnd.Library) {
				l.LinkUnless(set.files[backEnd.Library], link, func() bool { return l.Wins(set, backEnd.Library, link) })
			}
		}
	}
}
