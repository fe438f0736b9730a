package discover

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	maxLinks = 40
	// maxDirEntries leaves room for a large Nix store.
	maxDirEntries = 1_000_000
)

var errOurs = errors.New("is our own published tree")

// untrustedError says how another user could alter a file.
type untrustedError struct{ path, reason string }

func (e *untrustedError) Error() string { return fmt.Sprintf("%q %s", e.path, e.reason) }

// resolve follows a host path link by link, taking absolute links from base,
// and checks that no other user could change where it leads: what we find runs
// as root in privileged pods. The last component may be writable by others if shared
// is set. With an untrustedError the result is still valid.
func (h *Host) resolve(base, hostPath string, shared bool) (string, error) {
	var untrusted error
	current, pending, links := "/", strings.Split(hostPath, "/"), 0
	parentSticky := false
	for len(pending) > 0 {
		next := path.Join(current, pending[0])
		pending = pending[1:]
		info, err := h.lstat(next)
		if err != nil {
			h.seen.Missing(next)
			return "", err
		}
		if reason := whoCanAlter(info, parentSticky, shared && len(pending) == 0); reason != "" && untrusted == nil && !h.options.AllowUntrustedDriver {
			h.seen.Identity(next)
			untrusted = &untrustedError{next, reason}
		}
		if !info.Is(unix.S_IFLNK) {
			current, parentSticky = next, info.Mode&unix.S_ISVTX != 0
			continue
		}
		target, err := h.root.Readlink(next)
		links++
		if err != nil || links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: hostPath, Err: unix.ELOOP}
		}
		if path.IsAbs(target) {
			current, target = "/", base+target
		}
		pending = append(strings.Split(target, "/"), pending...)
	}
	// A directory's entries are watched only where it is listed, or each change in /run would start a search.
	watch := h.seen.Path
	if info, _ := h.lstat(current); info != nil && info.Is(unix.S_IFDIR) {
		watch = h.seen.Identity
	}
	watch(hostPath)
	watch(current)
	// Programs and libraries lie two levels below the usr of a generation.
	if _, err := h.lstat(path.Join(current, "../..", layout.Marker)); err == nil {
		return "", errOurs
	}
	return current, untrusted
}

// showsOurTree reports whether a driver root holds only what we published there.
func (h *Host) showsOurTree(root string) bool {
	return h.root.Has(path.Join(root, "usr", layout.Marker), unix.S_IFREG)
}

// lstat remembers its answers for one search, in which most paths share their directories.
func (h *Host) lstat(hostPath string) (*rootfs.Info, error) {
	known, ok := h.lstats[hostPath]
	if !ok {
		known.info, known.err = h.root.Lstat(hostPath)
		h.lstats[hostPath] = known
	}
	return known.info, known.err
}

type lstatResult struct {
	info *rootfs.Info
	err  error
}

func whoCanAlter(info *rootfs.Info, parentSticky, shared bool) string {
	isLink := info.Is(unix.S_IFLNK)
	switch {
	case isLink && !parentSticky:
		// Only whoever can write the directory can replace a link.
	case info.Uid != 0 && int(info.Uid) != os.Geteuid():
		return fmt.Sprintf("is owned by user %d", info.Uid)
	case isLink || shared || (info.Is(unix.S_IFDIR) && info.Mode&unix.S_ISVTX != 0):
	case info.Mode&0o002 != 0:
		return "is writable by every user"
	case info.Mode&0o020 != 0:
		return fmt.Sprintf("is writable by group %d", info.Gid)
	}
	return ""
}

// linkBase returns where the absolute links under a driver root start. A root
// with a dev directory is a whole system, such as a driver container's.
func (h *Host) linkBase(root string) string {
	if h.root.Has(path.Join(root, "dev"), unix.S_IFDIR) {
		return root
	}
	return "/"
}

func (h *Host) list(dir string) []fs.DirEntry {
	h.seen.Path(dir)
	entries, _ := h.root.ReadDir(dir, maxDirEntries)
	return entries
}
