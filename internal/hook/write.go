package hook

import (
	"errors"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// isFree reports whether neither the image nor a volume has taken a path.
func (c *container) isFree(unsafePath string) bool {
	_, err := c.root.Lstat(unsafePath)
	return errors.Is(err, fs.ErrNotExist)
}

// isVacant reports whether writing a path would lose nothing: it leads to no file that has content.
func (c *container) isVacant(unsafePath string) bool {
	info, err := c.root.Stat(unsafePath)
	return !onVolume(err) && (err != nil || !info.Is(unix.S_IFREG) || info.Size == 0)
}

// writeAsImage writes a file that the image's programs can change as they could
// one of their own: it takes after what it replaces, or else after its directory.
func (c *container) writeAsImage(unsafePath string, content []byte) {
	c.keepOriginal(unsafePath)
	made, model := []string{unsafePath}, unsafePath
	info, err := c.root.Stat(model)
	for ; errors.Is(err, fs.ErrNotExist) || (onVolume(err) && model == unsafePath); info, err = c.root.Stat(model) {
		if model != unsafePath {
			made = append(made, model)
		}
		model = path.Dir(model)
	}
	if err := c.root.WriteFile(unsafePath, content, 0o644); err != nil || info == nil {
		return
	}
	shared := uint32(info.Mode) & 0o022
	if info.Mode&unix.S_ISVTX != 0 || (info.Uid == 0 && info.Gid == 0 && shared == 0) {
		return
	}
	for i, file := range made {
		mode := shared | []uint32{0o644, 0o755}[min(i, 1)]
		// This fails for an owner that a user namespace lacks, and then root's file will do.
		_ = c.root.WithHandle(file, func(fd int) error {
			return errors.Join(unix.Fchownat(fd, "", int(info.Uid), int(info.Gid), unix.AT_EMPTY_PATH), unix.Chmod(rootfs.ProcPath(fd), mode))
		})
	}
}
