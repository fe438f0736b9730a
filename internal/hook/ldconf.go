package hook

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	mainConf = "/etc/ld.so.conf"
	// These sort before the files that images bring, compat first.
	compatConf = "/etc/ld.so.conf.d/00-compat-nri-nvidia-driver.conf"
	driverConf = "/etc/ld.so.conf.d/00-nri-nvidia-driver.conf"

	maxConfSize     = 256 << 10
	maxIncludeDepth = 16
	// maxConfItems bounds included files, include patterns and directories together.
	maxConfItems  = 4096
	maxConfLength = 1024
)

// configure records dirs so that a later ldconfig in the container keeps them first. It returns the
// directories that ldconfig would search, and what ld.so.conf must become for that, if anything.
func (c *container) configure(dirs []string) (searched []string, conf []byte) {
	_ = c.root.WriteFile(driverConf, []byte(lines(dirs)), 0o644)
	searched = c.configuredDirs()
	if len(searched) >= len(dirs) && slices.Equal(searched[:len(dirs)], dirs) {
		return searched, nil
	}
	// The image does not include our file, or names other directories before it.
	if own, err := c.readToRewrite(mainConf, maxConfSize); err == nil {
		conf = append([]byte(lines(dirs)), own...)
	}
	return append(slices.Clone(dirs), searched...), conf
}

// configuredDirs lists the directories in ld.so.conf and the files it includes.
func (c *container) configuredDirs() []string {
	reader := confReader{container: c, visited: map[rootfs.FileID]bool{}, named: map[string]bool{}}
	reader.include(mainConf, 0)
	return reader.dirs
}

type confReader struct {
	*container
	dirs    []string
	named   map[string]bool
	visited map[rootfs.FileID]bool
	// matched counts the entries that patterns were tried on.
	items, matched int
}

func (r *confReader) include(unsafeFile string, depth int) {
	info, err := r.root.Stat(unsafeFile)
	if err != nil || r.visited[info.ID()] {
		return
	}
	r.visited[info.ID()] = true
	if depth > maxIncludeDepth {
		r.noteLimit(fmt.Errorf("%q is included %w of %d levels", unsafeFile, rootfs.ErrLimit, maxIncludeDepth))
		return
	}
	for line := range strings.Lines(string(r.read(unsafeFile, maxConfSize))) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		switch {
		case len(words) == 0:
		case words[0] == "include":
			for _, pattern := range words[1:] {
				r.includeAll(unsafeFile, pattern, depth+1)
			}
		case path.IsAbs(words[0]) && r.admit(unsafeFile, strings.TrimSpace(line)):
			// "=TYPE" is a leftover from libc5.
			dir, _, _ := strings.Cut(strings.TrimSpace(line), "=")
			if dir = path.Clean(dir); !r.named[dir] {
				r.named[dir] = true
				r.dirs = append(r.dirs, dir)
			}
		}
	}
}

func (r *confReader) includeAll(unsafeFile, pattern string, depth int) {
	if !r.admit(unsafeFile, pattern) {
		return
	}
	if !path.IsAbs(pattern) {
		pattern = path.Join(path.Dir(unsafeFile), pattern)
	}
	for _, match := range rootfs.Glob(pattern, r.listForPattern) {
		if r.admit(unsafeFile, match) {
			r.include(match, depth)
		}
	}
}

// listForPattern counts a directory each time, as a pattern may go round a loop of links.
func (r *confReader) listForPattern(unsafeDir string) []fs.DirEntry {
	entries := r.list(unsafeDir)
	if r.matched += len(entries); r.matched > r.entryLimit() {
		r.noteLimit(fmt.Errorf("directory %q brings the patterns of ld.so.conf %w of %d entries", unsafeDir, rootfs.ErrLimit, r.entryLimit()))
	}
	return entries
}

// admit counts one item against the limits.
func (r *confReader) admit(unsafeFile, item string) bool {
	switch r.items++; {
	case r.overLimit != nil:
	case r.items > maxConfItems:
		r.noteLimit(fmt.Errorf("%q brings ld.so.conf %w of %d directories and includes", unsafeFile, rootfs.ErrLimit, maxConfItems))
	case len(item) > maxConfLength:
		r.noteLimit(fmt.Errorf("a path in %q is %w of %d bytes", unsafeFile, rootfs.ErrLimit, maxConfLength))
	}
	return r.overLimit == nil
}
