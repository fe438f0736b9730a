package watch

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/roottest"
)

func newReader(t *testing.T) (reader *Reader, dir string) {
	dir = roottest.New(t, roottest.Files{"file": "first"})
	root, err := rootfs.Open(dir)
	roottest.Must(t, err)
	t.Cleanup(root.Close)
	return NewReader(New(root), 20*time.Millisecond), dir
}

// await reads until the read has ended.
func await(t *testing.T, reader *Reader, want string) {
	t.Helper()
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
		reader.set.Reset()
		if text, err := reader.Read("/file"); text == want && err == nil {
			return
		}
	}
	t.Fatalf("never read %q", want)
}

func TestBlockedFileHasOneReadAndItsEndIsAChange(t *testing.T) {
	reader, dir := newReader(t)
	unblock, err := roottest.Block(dir + "/file")
	roottest.Must(t, err)
	before := runtime.NumGoroutine()
	for range 10 {
		reader.Forget("/file")
		if _, err := reader.Read("/file"); !errors.Is(err, ErrBlocked) || reader.Changed() {
			t.Fatalf("got %v", err)
		}
	}
	if more := runtime.NumGoroutine() - before; more > 1 {
		t.Errorf("%d reads are waiting", more)
	}
	for unblock(); !reader.Changed(); {
		time.Sleep(time.Millisecond)
	}
	await(t, reader, "first")
}

func TestEarlierContentStandsInUntilAReplacedFileIsRead(t *testing.T) {
	reader, dir := newReader(t)
	await(t, reader, "first")
	roottest.Files{"file": "the second"}.Write(t, dir)
	unblock, err := roottest.Block(dir + "/file")
	roottest.Must(t, err)
	await(t, reader, "first")
	unblock()
	await(t, reader, "the second")
}
