// Package watch notices when anything that a computation looked at has changed.
//
// It polls, because procfs, sysfs and new mounts raise no inotify events.
package watch

import (
	"io/fs"
	"strings"
	"time"

	"nri-nvidia-driver/internal/rootfs"
)

const (
	maxKernelFile    = 64 << 10
	maxKernelEntries = 1 << 16
	// File times advance in ticks, so a second change within one leaves no trace.
	clockTick = 20 * time.Millisecond
)

type aspect int

const (
	metadata aspect = iota
	content
	names
)

type subject struct {
	path   string
	aspect aspect
}

type state struct {
	id      rootfs.FileID
	mount   uint64
	size    uint64
	changed time.Time
	text    string
}

// Set is what has been looked at under a root, and how it was then.
type Set struct {
	root *rootfs.Root
	seen map[subject]state
	racy bool
}

// New returns an empty set.
func New(root *rootfs.Root) *Set { return &Set{root: root, seen: map[subject]state{}} }

// Path watches a file or directory, which need not exist. Call it before reading.
func (s *Set) Path(path string) { s.add(subject{path, metadata}) }

// Missing watches a path that was just found not to exist.
func (s *Set) Missing(path string) { s.seen[subject{path, metadata}] = state{} }

// KernelFile reads and watches a file whose times mean nothing.
func (s *Set) KernelFile(path string) string { return s.add(subject{path, content}).text }

// KernelFileWas watches such a file that was just read.
func (s *Set) KernelFileWas(path, text string) { s.seen[subject{path, content}] = state{text: text} }

// KernelDir lists and watches a directory whose times mean nothing.
func (s *Set) KernelDir(path string) []string {
	return strings.Fields(s.add(subject{path, names}).text)
}

// Reset empties the set.
func (s *Set) Reset() {
	clear(s.seen)
	s.racy = false
}

// Changed reports whether anything in the set may differ from when it was added.
func (s *Set) Changed() bool {
	for subject, before := range s.seen {
		if s.observe(subject) != before {
			return true
		}
	}
	return s.racy
}

func (s *Set) add(subject subject) state {
	now, known := s.seen[subject]
	if !known {
		now = s.observe(subject)
		s.seen[subject] = now
		s.racy = s.racy || time.Since(now.changed).Abs() < clockTick
	}
	return now
}

func (s *Set) observe(subject subject) state {
	switch subject.aspect {
	case content:
		text, _ := s.root.ReadFile(subject.path, maxKernelFile)
		return state{text: string(text)}
	case names:
		entries, _ := s.root.ReadDir(subject.path, maxKernelEntries)
		return state{text: joinNames(entries)}
	}
	info, err := s.root.Stat(subject.path)
	if err != nil {
		return state{}
	}
	return state{id: info.ID(), mount: info.Mnt_id, size: info.Size, changed: info.Changed()}
}

func joinNames(entries []fs.DirEntry) string {
	var joined strings.Builder
	for _, entry := range entries {
		joined.WriteString(entry.Name() + " ")
	}
	return joined.String()
}
