// Package roottest builds directory trees for tests.
package roottest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Files maps paths to contents. A content of "-> TARGET" makes a link, and a
// path that ends in a slash makes a directory.
type Files map[string]string

// New writes the trees into one new directory, and returns it.
func New(tb testing.TB, trees ...Files) string {
	tb.Helper()
	dir := tb.TempDir()
	Must(tb, os.Chmod(dir, 0o755))
	for _, files := range trees {
		files.Write(tb, dir)
	}
	return dir
}

// Write writes the files under a directory, in place of any that are there.
func (files Files) Write(tb testing.TB, dir string) {
	tb.Helper()
	Must(tb, files.Create(dir))
}

// Create is Write for a caller that is no test.
func (files Files) Create(dir string) (err error) {
	for name, content := range files {
		file := dir + "/" + name
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755))
		if strings.HasSuffix(name, "/") {
			continue
		}
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			err = errors.Join(err, os.RemoveAll(file), os.Symlink(target, file))
		} else {
			err = errors.Join(err, os.RemoveAll(file), os.WriteFile(file, []byte(content), 0o755))
		}
	}
	return err
}

// Block makes each open of a file wait until the result is called, as a read of
// a driver's file waits for its locks. The kernel ends the wait after 45 seconds.
func Block(file string) (unblock func(), err error) {
	held, err := os.Open(file)
	if err == nil {
		_, err = unix.FcntlInt(held.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	}
	return func() { held.Close() }, err
}

// WatchReads returns a function that tells whether a file was read since its last call.
func WatchReads(tb testing.TB, file string) (read func() bool) {
	tb.Helper()
	events, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	Must(tb, err)
	tb.Cleanup(func() { _ = unix.Close(events) })
	_, err = unix.InotifyAddWatch(events, file, unix.IN_ACCESS)
	Must(tb, err)
	return func() bool {
		count, _ := unix.Read(events, make([]byte, 4096))
		return count > 0
	}
}

// Must fails the test on an error.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// WantError requires an error that has each of the texts.
func WantError(tb testing.TB, err error, texts ...string) {
	tb.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			tb.Fatalf("got error %v, want one with %q", err, text)
		}
	}
}
