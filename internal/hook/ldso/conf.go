package ldso

// The search path: /etc/ld.so.conf for a later ldconfig, and musl's path file.

import (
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
	// These sort before the files that images bring, compat first.
	CompatConf = "/etc/ld.so.conf.d/00-compat-nri-nvidia-driver.conf"
	driverConf = "/etc/ld.so.conf.d/00-nri-nvidia-driver.conf"

	maxIncludeDepth = 16
	// maxConfItems bounds included files, include patterns and directories together.
	maxConfItems = 4096
)

// configure records dirs so that a later ldconfig in the container keeps them first. It returns the
// directories that ldconfig would search, and what ld.so.conf must become for that, if anything.
func (l *Loader) configure(dirs []string) (searched []string, conf []byte) {
	_ = l.Image.WriteFile(driverConf, []byte(lines(dirs)), 0o644)
	reader := confReader{Container: l.Container, visited: map[rootfs.FileID]bool{}, named: map[string]bool{}}
	reader.include(mainConf, 0)
	searched = reader.dirs
	if len(searched) >= len(dirs) && slices.Equal(searched[:len(dirs)], dirs) {
		return searched, nil
	}
	// The image does not include our file, or names other directories before it.
	if own, err := l.ReadToRewrite(mainConf, container.MaxConfigSize); err == nil {
		conf = append([]byte(lines(dirs)), own...)
	}
	return append(slices.Clone(dirs), searched...), conf
}

// confReader collects the directories in ld.so.conf and the files that it includes.
type confReader struct {
	*container.Container
	dirs    []string
	named   map[string]bool
	visited map[rootfs.FileID]bool
	// matched counts the entries that patterns were tried on.
	items, matched int
}

func (r *confReader) include(unsafeFile string, depth int) {
	info, err := r.Image.Stat(unsafeFile)
	if err != nil || r.visited[info.ID()] {
		return
	}
	r.visited[info.ID()] = true
	if depth > maxIncludeDepth {
		r.RecordLimit(fmt.Errorf("%q is included %w of %d levels", unsafeFile, rootfs.ErrLimit, maxIncludeDepth))
		return
	}
	for line := range strings.Lines(string(r.Read(unsafeFile, container.MaxConfigSize))) {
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
				r.dirs = append(r.dirs, dir)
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
	for _, match := range rootfs.Glob(pattern, r.listForPattern) {
		if r.countItem(unsafeFile, match) {
			r.include(match, depth)
		}
	}
}

// listForPattern counts a directory each time, as a pattern may go round a loop of links.
func (r *confReader) listForPattern(unsafeDir string) []fs.DirEntry {
	entries := r.List(unsafeDir)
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

// muslPath returns musl's search path with dirs first. musl has no cache.
func (l *Loader) muslPath(dirs []string) []byte {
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
	return []byte(ours + strings.TrimPrefix(string(existing), ours))
}

func lines(items []string) string { return strings.Join(items, "\n") + "\n" }
