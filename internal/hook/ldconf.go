package hook

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/rootfs"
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

// configure records dirs so that a later ldconfig in the container keeps them
// first, and returns the directories that ldconfig would search.
func (c *container) configure(dirs []string) ([]string, error) {
	if err := extra(driverConf, c.root.WriteFile(driverConf, []byte(lines(dirs)), 0o644)); err != nil {
		return nil, err
	}
	searched := c.configuredDirs()
	if c.overLimit != nil {
		return nil, c.overLimit
	}
	if len(searched) >= len(dirs) && slices.Equal(searched[:len(dirs)], dirs) {
		return searched, nil
	}
	// The image does not include our file, or names other directories before it.
	content := append([]byte(lines(dirs)), c.read(mainConf, maxConfSize)...)
	return append(slices.Clone(dirs), searched...), extra(mainConf, c.root.WriteFile(mainConf, content, 0o644))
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
	items   int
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
	for _, match := range rootfs.Glob(pattern, r.list) {
		if r.admit(unsafeFile, match) {
			r.include(match, depth)
		}
	}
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
