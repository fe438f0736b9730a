// Package logqueue keeps a log that nobody reads from stopping those who write to it.
package logqueue

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	maxLines = 4096
	maxBytes = 2 << 20
	// flushTimeout is how long an exit waits for the last lines.
	flushTimeout = time.Second
)

// Queue is a writer that never blocks. It loses lines instead.
type Queue struct {
	entries chan entry
	bytes   atomic.Int64
	dropped atomic.Uint64
}

// entry is a line, or a mark that is closed when all before it have been written.
type entry struct {
	line []byte
	mark chan struct{}
}

// New starts to pass lines on, for as long as the process lives.
func New(output io.Writer) *Queue {
	q := &Queue{entries: make(chan entry, maxLines)}
	go func() {
		for e := range q.entries {
			if e.mark != nil {
				close(e.mark)
				continue
			}
			if _, err := output.Write(e.line); err != nil {
				q.dropped.Add(1)
			}
			q.bytes.Add(-int64(len(e.line)))
		}
	}()
	return q
}

func (q *Queue) Write(line []byte) (int, error) {
	if q.bytes.Add(int64(len(line))) <= maxBytes {
		select {
		case q.entries <- entry{line: bytes.Clone(line)}:
			return len(line), nil
		default:
		}
	}
	q.bytes.Add(-int64(len(line)))
	q.dropped.Add(1)
	return len(line), nil
}

// Dropped counts the lines that were lost.
func (q *Queue) Dropped() uint64 { return q.dropped.Load() }

// Flush waits a moment for the lines that are queued.
func (q *Queue) Flush() {
	mark, late := make(chan struct{}), time.After(flushTimeout)
	select {
	case q.entries <- entry{mark: mark}:
	case <-late:
		return
	}
	select {
	case <-mark:
	case <-late:
	}
}
