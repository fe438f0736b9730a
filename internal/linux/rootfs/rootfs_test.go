package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	. "nri-nvidia-driver/test/fixture/roottest"
)

func open(t *testing.T, files Files) (*Root, string) {
	dir := New(t, files)
	root, err := Open(dir)
	Must(t, err)
	t.Cleanup(root.Close)
	return root, dir
}

func TestNoLinkLeavesTheRoot(t *testing.T) {
	outside := New(t, Files{"file": "outside"})
	root, dir := open(t, Files{"absolute": "-> " + outside, "relative": "-> ../../../../../../.." + outside, "last": "-> " + outside + "/file", outside + "/file": "inside"})
	for _, name := range []string{"/absolute/file", "/relative/file", "/last", "/../../.." + outside + "/file"} {
		if content, err := root.ReadFile(name, 100); string(content) != "inside" {
			t.Errorf("%s: read %q, %v", name, content, err)
		}
	}
	for _, name := range []string{"/absolute/file", "/relative/new/file", "/last"} {
		Must(t, root.WriteFile(name, []byte("written"), 0o644))
	}
	if entries, _ := os.ReadDir(outside); len(entries) != 1 {
		t.Errorf("outside: %v", entries)
	}
	for file, want := range map[string]string{outside + "/file": "outside", dir + outside + "/new/file": "written", dir + "/last": "written"} {
		if content, _ := os.ReadFile(file); string(content) != want {
			t.Errorf("%s holds %q", file, content)
		}
	}
}

func TestOnlyBoundedRegularFilesAreRead(t *testing.T) {
	root, dir := open(t, Files{"dir/a": "12345", "dir/b": "", "loop": "-> loop"})
	Must(t, unix.Mkfifo(dir+"/pipe", 0o644))
	for name, want := range map[string]error{"/pipe": ErrNotRegular, "/dir": ErrNotRegular, "/loop": unix.ELOOP, "/dir/a": ErrLimit, "/none": fs.ErrNotExist} {
		if _, err := root.ReadFile(name, 4); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	if _, err := root.ReadDir("/dir", 1); !errors.Is(err, ErrLimit) {
		t.Errorf("a long listing: %v", err)
	}
	if _, err := root.ReadDir("/pipe", 1); !errors.Is(err, unix.ENOTDIR) {
		t.Errorf("listing a pipe: %v", err)
	}
}

func TestGlobIsSortedAndSkipsHiddenFiles(t *testing.T) {
	root, _ := open(t, Files{"d/b/x.conf": "", "d/a/y.conf": "", "d/a/.z.conf": "", "d/a/y.bak": ""})
	got := Glob("/d/*/*.conf", func(dir string) []fs.DirEntry { entries, _ := root.ReadDir(dir, 10); return entries })
	if want := []string{"/d/a/y.conf", "/d/b/x.conf"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestFileThatIsCheckedIsTheOneThatIsOpened(t *testing.T) {
	dir := New(t, Files{"file": "text", "directory/": ""})
	root, err := Open(dir)
	Must(t, err)
	defer root.Close()
	var swapping sync.WaitGroup
	var done atomic.Bool
	swapping.Go(func() {
		for !done.Load() {
			_ = unix.Renameat2(root.FD(), "file", root.FD(), "directory", unix.RENAME_EXCHANGE)
		}
	})
	defer swapping.Wait()
	defer done.Store(true)
	for range 20_000 {
		if _, err := root.ReadFile("file", 1<<20); err != nil && !errors.Is(err, ErrNotRegular) {
			t.Fatal(err)
		}
	}
}

func TestOnlyAShortageIsPassing(t *testing.T) {
	for err, want := range map[error]bool{unix.EMFILE: true, unix.ENOMEM: true, unix.ENOENT: false, unix.EACCES: false, nil: false} {
		if IsTransient(&fs.PathError{Err: err}) != want {
			t.Errorf("%v: want %t", err, want)
		}
	}
}

func TestKernelFileIsHeldToItsContentAndNotToItsSize(t *testing.T) {
	root, err := Open("/")
	Must(t, err)
	defer root.Close()
	// sysfs claims a page for each file, and procfs nothing.
	for _, file := range []string{"/sys/devices/system/cpu/online", "/proc/sys/kernel/ostype"} {
		want, err := os.ReadFile(file)
		Must(t, err)
		if got, err := root.ReadFile(file, int64(len(want))); err != nil || string(got) != string(want) {
			t.Errorf("%s: got %q, %v", file, got, err)
		}
		_, err = root.ReadFile(file, int64(len(want))-1)
		WantError(t, err, "limit")
	}
}
