package watch

import (
	"errors"
	"fmt"
	"time"
)

// ErrBlocked is the result of a read that has not ended yet.
var ErrBlocked = errors.New("the driver does not answer")

// Reader reads the files that NVIDIA's module serves under its locks. Such a
// read can block forever, so each has a goroutine, at most one for a file, and a
// file is read again only once the kernel has replaced it.
type Reader struct {
	set     *Set
	timeout time.Duration
	reads   map[string]*read
}

type read struct {
	// file is how the file looked before it was read.
	file state
	// late is set from a timeout until the result is seen. outdated is set by Forget.
	late, outdated bool
	// earlier is the last content that was read. It is returned until this read succeeds.
	earlier string

	done chan struct{}
	text string
	err  error
}

// NewReader returns a reader that waits up to timeout for each file, and adds the file to set.
func NewReader(set *Set, timeout time.Duration) *Reader {
	return &Reader{set: set, timeout: timeout, reads: map[string]*read{}}
}

// Read returns a file's content, which is empty if there is no such file.
func (r *Reader) Read(path string) (string, error) {
	file, current := r.set.add(subject{path, metadata}), r.reads[path]
	if current == nil || (current.ended() && (current.file != file || current.outdated || current.err != nil)) {
		current = r.start(path, file)
		r.await(current)
	}
	current.late = !current.ended()
	switch {
	case !current.late && current.err == nil:
		return current.text, nil
	case current.earlier != "":
		return current.earlier, nil
	case current.late:
		return "", fmt.Errorf("read %s: %w", path, ErrBlocked)
	}
	return "", current.err
}

// Forget makes the next Read of a file ask the driver again.
func (r *Reader) Forget(path string) {
	if current := r.reads[path]; current != nil {
		current.outdated = true
	}
}

func (r *Reader) Reset() { clear(r.reads) }

// Changed reports, once, that a read that timed out has ended.
func (r *Reader) Changed() (changed bool) {
	for _, current := range r.reads {
		if current.late && current.ended() {
			current.late, changed = false, true
		}
	}
	return changed
}

func (r *Reader) start(path string, file state) *read {
	next := &read{file: file, done: make(chan struct{})}
	if last := r.reads[path]; last != nil && last.err == nil {
		next.earlier = last.text
	} else if last != nil {
		next.earlier = last.earlier
	}
	r.reads[path] = next
	go func() {
		defer close(next.done)
		text, err := r.set.root.ReadFile(path, maxKernelFile)
		next.text, next.err = string(text), unlessAbsent(err)
	}()
	return next
}

func (r *Reader) await(current *read) {
	timeout := r.timeout
	for _, other := range r.reads {
		if other.late && !other.ended() {
			// The driver is already stuck, so each further file gets only a short wait.
			timeout = r.timeout / 30
		}
	}
	select {
	case <-current.done:
	case <-time.After(timeout):
	}
}

func (r *read) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
