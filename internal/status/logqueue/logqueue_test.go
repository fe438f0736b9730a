package logqueue

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestLinesArriveInOrder(t *testing.T) {
	var got strings.Builder
	q := New(&got)
	for i := range 3 {
		fmt.Fprintln(q, i)
	}
	if q.Flush(); got.String() != "0\n1\n2\n" || q.Dropped.Load() != 0 {
		t.Errorf("got %q, and lost %d", got.String(), q.Dropped.Load())
	}
}

func TestBlockedLogLosesLinesAndHoldsUpNobody(t *testing.T) {
	for size, kept := range map[int]int{1: maxLines + 1, maxBytes / 4: 4} {
		synctest.Test(t, func(t *testing.T) {
			reader, blocked := io.Pipe()
			q := New(blocked)
			for range kept + 10 {
				_, _ = q.Write(make([]byte, size))
				synctest.Wait()
			}
			if q.Flush(); q.Dropped.Load() != 10 {
				t.Errorf("%d lines of %d bytes were lost", q.Dropped.Load(), size)
			}
			reader.Close()
			close(q.lines)
		})
	}
}
