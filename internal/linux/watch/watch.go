// Package watch notices when anything that a computation looked at has changed.
//
// It polls, because procfs, sysfs and new mounts raise no inotify events.
package watch

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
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
	// identity leaves out what a directory holds.
	identity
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
	links   uint32
	changed time.Time
	access  [3]uint32
	text    string
	// failed tells a file that could not be read from one that is not there.
	failed bool
}

// Set is what has been looked at under a root, and how it was then.
type Set struct {
	root    *rootfs.Root
	seen    map[subject]state
	racy    bool
	scratch rootfs.Info
	// Err is the first failure to read a kernel file or directory that may exist.
	Err error
}

func New(root *rootfs.Root) *Set { return &Set{root: root, seen: map[subject]state{}} }

// Path watches a file or directory, which need not exist. Call it before reading.
func (s *Set) Path(path string) { s.add(subject{path, metadata}) }

// DeviceNode watches one. In a directory of the driver's own, which may have thousands, it watches only that they come and go.
func (s *Set) DeviceNode(node string) {
	if dir := path.Dir(node); strings.HasPrefix(dir, "/dev/nvidia-caps") {
		node = dir
	}
	s.Path(node)
}

// Identity watches which file a path leads to, and its owner and mode.
func (s *Set) Identity(path string) { s.add(subject{path, identity}) }

// Missing watches a path that was just found not to exist.
func (s *Set) Missing(path string) { s.seen[subject{path, metadata}] = state{} }

// KernelFile reads and watches a file whose times mean nothing.
func (s *Set) KernelFile(path string) string { return s.add(subject{path, content}).text }

// KernelFileChanged reads a watched file again, and reports whether it differs.
func (s *Set) KernelFileChanged(path string) bool {
	now, err := s.observe(subject{path, content})
	s.Err = cmp.Or(s.Err, err)
	return now != s.seen[subject{path, content}]
}

// KernelDir lists and watches a directory whose times mean nothing.
func (s *Set) KernelDir(path string) []string {
	return strings.Fields(s.add(subject{path, names}).text)
}

// Subdirs lists a directory of procfs, and watches only how many directories it has, which is far cheaper.
// So watch something in each of them too.
func (s *Set) Subdirs(path string) []string {
	s.Path(path)
	now, err := s.observe(subject{path, names})
	s.Err = cmp.Or(s.Err, err)
	return strings.Fields(now.text)
}

func (s *Set) Reset() {
	clear(s.seen)
	s.racy, s.Err = false, nil
}

// Changed reports whether anything in the set may differ from when it was added.
func (s *Set) Changed() bool {
	for subject, before := range s.seen {
		if now, _ := s.observe(subject); now != before {
			return true
		}
	}
	return s.racy
}

func (s *Set) add(subject subject) state {
	now, known := s.seen[subject]
	if !known {
		var err error
		now, err = s.observe(subject)
		s.seen[subject], s.Err = now, cmp.Or(s.Err, err)
		s.racy = s.racy || time.Since(now.changed).Abs() < clockTick
	}
	return now
}

func (s *Set) observe(subject subject) (state, error) {
	switch subject.aspect {
	case content:
		text, err := s.root.ReadFile(subject.path, maxKernelFile)
		return state{text: string(text), failed: unlessAbsent(err) != nil}, unlessAbsent(err)
	case names:
		entries, err := s.root.ReadDir(subject.path, maxKernelEntries)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return state{text: strings.Join(names, " "), failed: unlessAbsent(err) != nil}, unlessAbsent(err)
	}
	var now state
	if info, err := s.stat(subject.path); err == nil {
		now = state{id: info.ID(), mount: info.Mnt_id, access: [3]uint32{uint32(info.Mode), info.Uid, info.Gid}}
		if subject.aspect == metadata {
			now.size, now.links, now.changed = info.Size, info.Nlink, info.Changed()
		}
	}
	return now, nil
}

// stat takes a short cut for the module's files, which with MIG are most of a poll.
func (s *Set) stat(path string) (*rootfs.Info, error) {
	if strings.HasPrefix(path, "/proc/driver/") {
		return &s.scratch, s.root.StatKernelFile(path, &s.scratch)
	}
	return s.root.Stat(path)
}

// unlessAbsent drops the errors of a file that is not there. sysfs gives ENODEV for one that is just going.
func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ENODEV) {
		return nil
	}
	return err
}
