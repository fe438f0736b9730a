package ldso

// The search path: /etc/ld.so.conf for a later ldconfig, and musl's path file.

import (
	"bytes"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	mainConf = "/etc/ld.so.conf"
	confDir  = "/etc/ld.so.conf.d"
	// CompatConf sorts before the files that images bring.
	CompatConf = confDir + "/00-compat-nri-nvidia-driver.conf"
	// confSuffix ends the name of our file. What goes before it decides the file's place.
	confSuffix = "-nri-nvidia-driver.conf"

	maxIncludeDepth = 16
	// maxConfItems bounds included files, include patterns and directories together.
	maxConfItems = 4096
)

// configure records dirs for a later ldconfig in the container. It returns what ld.so.conf must become for that, if anything.
func (l *Loader) configure(sets []*Libraries, dirs []string) []byte {
	conf := l.conf
	order := slices.Concat(conf.dirs, l.BuiltInDirs(l.Machine))
	place, own := l.rank(sets, order)
	next, file := origin{offset: len(conf.main)}, confDir+"/zz"+confSuffix
	if place < len(conf.dirs) {
		// This sorts just before the file that names the next directory.
		next, file = conf.origins[place], strings.TrimSuffix(conf.origins[place].file, ".conf")+".0"+confSuffix
	} else {
		place = max(len(conf.dirs), own)
	}
	// The directories that must stay ahead are named again, if we go before the file or the line that names them.
	text := func(passed func(origin) bool) []byte {
		var ahead []string
		for i, dir := range order[:place] {
			if i >= len(conf.dirs) || passed(conf.origins[i]) {
				ahead = append(ahead, dir)
			}
		}
		return []byte(lines(append(ahead, dirs...)))
	}
	for _, leftover := range conf.leftovers {
		l.Remove(leftover)
	}
	if conf.includes(file, next) && (next.file != "" || own == 0) &&
		l.Image.WriteFile(file, text(func(o origin) bool { return o == next }), 0o644) == nil {
		if conf.missing {
			return conf.main
		}
		return nil
	}
	before, ours := conf.main[:next.offset], text(func(o origin) bool { return o.offset == next.offset })
	if conf.unreadable || bytes.HasSuffix(before, ours) {
		return nil
	}
	return slices.Concat(before, ours, conf.main[next.offset:])
}

// origin is where a directory is named: the line of ld.so.conf, and the file that this includes, if any.
type origin struct {
	offset int
	file   string
}

// confReader collects the directories in ld.so.conf and the files that it includes.
type confReader struct {
	*container.Container
	main                []byte
	missing, unreadable bool
	// patterns are those of ld.so.conf itself, by their line.
	patterns map[int][]string
	dirs     []string
	origins  []origin
	// leftovers are our files in an image that was saved from a container.
	leftovers []string

	at      origin
	named   map[string]bool
	visited map[rootfs.FileID]bool
	// matched counts the entries that patterns were tried on.
	items, matched int
}

func readConf(c *container.Container) *confReader {
	r := &confReader{Container: c, patterns: map[int][]string{}, named: map[string]bool{}, visited: map[rootfs.FileID]bool{}}
	var err error
	switch r.main, err = c.ReadToRewrite(mainConf, container.MaxConfigSize); {
	case err != nil:
		r.main, r.unreadable = r.readOnce(mainConf), true
	case r.main == nil:
		r.main, r.missing = []byte("include "+confDir+"/*.conf\n"), true
	case !bytes.HasSuffix(r.main, []byte("\n")):
		r.main = append(r.main, '\n')
	}
	r.parse(mainConf, r.main, 0)
	return r
}

// includes reports whether ldconfig would read a new file in ld.so.conf.d at the line of next, or at any if that is the end.
func (r *confReader) includes(unsafeFile string, next origin) bool {
	for offset, patterns := range r.patterns {
		for _, pattern := range patterns {
			if matches, _ := path.Match(pattern, unsafeFile); matches && (offset == next.offset || next.offset == len(r.main)) {
				return path.Dir(unsafeFile) == confDir
			}
		}
	}
	return false
}

// readOnce also reads a file that the pod mounts.
func (r *confReader) readOnce(unsafeFile string) []byte {
	root, info := r.Locate(unsafeFile)
	if info == nil || r.visited[info.ID()] || !r.IsSafeToRead(root, info) {
		return nil
	}
	r.visited[info.ID()] = true
	content, err := root.ReadFile(unsafeFile, container.MaxConfigSize)
	if root == r.Image {
		r.RecordLimit(err)
	}
	return content
}

func (r *confReader) include(unsafeFile string, depth int) {
	if path.Dir(unsafeFile) == confDir && strings.HasSuffix(unsafeFile, confSuffix) && unsafeFile != CompatConf {
		r.leftovers = append(r.leftovers, unsafeFile)
		return
	}
	if depth == 1 {
		r.at.file = unsafeFile
	}
	if content := r.readOnce(unsafeFile); content != nil && depth > maxIncludeDepth {
		r.RecordLimit(fmt.Errorf("%q is included %w of %d levels", unsafeFile, rootfs.ErrLimit, maxIncludeDepth))
	} else {
		r.parse(unsafeFile, content, depth)
	}
}

func (r *confReader) parse(unsafeFile string, content []byte, depth int) {
	offset := 0
	for line := range strings.Lines(string(content)) {
		if depth == 0 {
			r.at, offset = origin{offset: offset}, offset+len(line)
		}
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		switch {
		case len(words) == 0:
		case words[0] == "include":
			for _, pattern := range words[1:] {
				r.includeAll(unsafeFile, pattern, depth+1)
			}
		case path.IsAbs(words[0]) && r.countItem(unsafeFile, strings.TrimSpace(line)):
			// "=TYPE" is a leftover from libc5.
			dir, _, _ := strings.Cut(strings.TrimSpace(line), "=")
			dir = path.Clean(dir)
			if !r.named[dir] {
				r.named[dir] = true
				r.dirs, r.origins = append(r.dirs, dir), append(r.origins, r.at)
			}
		}
	}
}

func (r *confReader) includeAll(unsafeFile, pattern string, depth int) {
	if !r.countItem(unsafeFile, pattern) {
		return
	}
	if !path.IsAbs(pattern) {
		pattern = path.Join(path.Dir(unsafeFile), pattern)
	}
	if depth == 1 {
		r.patterns[r.at.offset] = append(r.patterns[r.at.offset], pattern)
	}
	for _, match := range rootfs.Glob(pattern, r.listForPattern) {
		if r.countItem(unsafeFile, match) {
			r.include(match, depth)
		}
	}
}

// listForPattern counts a directory each time, as a pattern may go round a loop of links.
func (r *confReader) listForPattern(unsafeDir string) []fs.DirEntry {
	_, entries := r.ListAnywhere(unsafeDir)
	r.matched += len(entries)
	if r.matched > r.EntryLimit() {
		r.RecordLimit(fmt.Errorf("directory %q brings the patterns of ld.so.conf %w of %d entries", unsafeDir, rootfs.ErrLimit, r.EntryLimit()))
	}
	return entries
}

// countItem counts one item, and is false once a limit is passed.
func (r *confReader) countItem(unsafeFile, item string) bool {
	r.items++
	switch {
	case r.OverLimit != nil:
	case r.items > maxConfItems:
		r.RecordLimit(fmt.Errorf("%q brings ld.so.conf %w of %d directories and includes", unsafeFile, rootfs.ErrLimit, maxConfItems))
	case len(item) > container.MaxPathLength:
		r.RecordLimit(fmt.Errorf("a path in %q is %w of %d bytes", unsafeFile, rootfs.ErrLimit, container.MaxPathLength))
	}
	return r.OverLimit == nil
}

func (l *Loader) muslPathFile() string { return "/etc/ld-musl-" + l.Machine.String() + ".path" }

// muslPath returns musl's search path with dirs before all but the container's own libraries. musl has no cache.
func (l *Loader) muslPath(set *Libraries, dirs []string) []byte {
	if !l.hasMusl() {
		return nil
	}
	existing, err := l.ReadToRewrite(l.muslPathFile(), container.MaxConfigSize)
	if err != nil {
		return nil
	}
	if existing == nil {
		// The file replaces musl's built-in path.
		existing = []byte("/lib\n/usr/local/lib\n/usr/lib\n")
	}
	// Unlike glibc, it gives up at a file of the other word size.
	ours := lines(slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return dir == layout.ContainerDir+"/"+layout.Lib32 }))
	theirs := strings.Replace(string(existing), ours, "", 1)
	order := strings.FieldsFunc(theirs, func(r rune) bool { return r == ':' || r == '\n' })
	if _, own := l.rank([]*Libraries{set}, order[:min(len(order), maxConfItems)]); own > 0 {
		return []byte(lines(order[:own]) + ours + lines(order[own:]))
	}
	return []byte(ours + theirs)
}

func lines(items []string) string { return strings.Join(append(slices.Clip(items), ""), "\n") }
