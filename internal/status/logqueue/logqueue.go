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
	lines   chan []byte
	bytes   atomic.Int64
	Dropped atomic.Uint64
}

// New starts to pass lines on, for as long as the process lives.
func New(output io.Writer) *Queue {
	q := &Queue{lines: make(chan []byte, maxLines)}
	go func() {
		for line := range q.lines {
			if _, err := output.Write(line); err != nil {
				q.Dropped.Add(1)
			}
			q.bytes.Add(-int64(len(line)))
		}
	}()
	return q
}

func (q *Queue) Write(line []byte) (int, error) {
	if q.bytes.Add(int64(len(line))) <= maxBytes {
		select {
		case q.lines <- bytes.Clone(line):
			return len(line), nil
		default:
		}
	}
	q.bytes.Add(-int64(len(line)))
	q.Dropped.Add(1)
	return len(line), nil
}

// Flush waits a moment for the lines that are queued.
func (q *Queue) Flush() {
	for start := time.Now(); q.bytes.Load() > 0 && time.Since(start) < flushTimeout; {
		time.Sleep(time.Millisecond)
	}
}
