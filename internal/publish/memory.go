package publish

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	setbackFile  = "setback.json"
	restartedDir = "restarted"
)

// Memory is what the next instance must know of our dealings with the runtime. It needs no lock.
type Memory struct {
	Host     *rootfs.Root
	StateDir string
}

func (m Memory) with(use func(*rootfs.Root) error) error {
	s, err := Inspect(m.Host, m.StateDir)
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s.root)
}

// Setback returns what SaveSetback was last given.
func (m Memory) Setback() (content []byte) {
	_ = m.with(func(root *rootfs.Root) (err error) {
		content, err = root.ReadFile(setbackFile, maxRecordSize)
		return err
	})
	return content
}

// SaveSetback replaces the record of failed connections. Nil removes it.
func (m Memory) SaveSetback(content []byte) error {
	return m.with(func(root *rootfs.Root) (err error) {
		if content == nil {
			_, err = root.RemoveAtomic(setbackFile)
			return err
		}
		return root.WriteFileAtomic(setbackFile, content, 0o600)
	})
}

// ClaimRestart succeeds once for each container of a pod, among all instances and until a reboot.
func (m Memory) ClaimRestart(podUID, container string) (first bool, err error) {
	name := fmt.Sprintf("%s/%x", restartedDir, sha256.Sum256([]byte(podUID+"/"+container)))
	err = m.with(func(root *rootfs.Root) error {
		if err := root.MkdirAll(restartedDir); err != nil {
			return err
		}
		return root.InParent("create", name, func(dir int, name string) error {
			return os.NewSyscallError("mknod", unix.Mknodat(dir, name, unix.S_IFREG|0o600, 0))
		})
	})
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}
