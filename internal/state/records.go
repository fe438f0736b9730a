package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/backoff"
)

// What the next daemon must know. None of it needs the directory's lock.

// MaxRecordSize bounds each JSON file in the state directory.
const MaxRecordSize = 4 << 20

const nvmlLockInterval = 100 * time.Millisecond

// Record is a JSON file in the state directory.
type Record[T any] struct {
	Dir  Dir
	Name string
	// ReadOnly makes Save do nothing.
	ReadOnly bool
}

// Load returns nil if the file is missing or damaged.
func (r Record[T]) Load() (value *T) {
	content, err := r.Dir.Host.ReadFile(r.Dir.Join(r.Name), MaxRecordSize)
	if err != nil || json.Unmarshal(content, &value) != nil {
		return nil
	}
	return value
}

// Save replaces the file, or with nil removes it. Callers can do without it, so it reports no failure.
func (r Record[T]) Save(value *T) {
	if r.ReadOnly || r.Dir.readFormat() != format {
		return
	}
	if value == nil {
		_, _ = r.Dir.Host.RemoveAtomic(r.Dir.Join(r.Name))
	} else if content, err := json.Marshal(value); err == nil {
		_ = r.Dir.Host.WriteFileAtomic(r.Dir.Join(r.Name), bytes.NewReader(content), 0o644)
	}
}

// ClaimRestart succeeds once for each container of a pod, among all daemons and until a reboot.
func (d Dir) ClaimRestart(podUID, container string) (first bool, err error) {
	s, err := d.Inspect()
	if err != nil {
		return false, err
	}
	defer s.Close()
	err = s.Root.AddFile(fmt.Sprintf("%s/%x", restartedDir, sha256.Sum256([]byte(podUID+"/"+container))))
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

// LockNVML waits until no other process that uses the directory runs NVML. It is false if ctx ends first.
func (d Dir) LockNVML(ctx context.Context) (unlock func(), ok bool) {
	for {
		lock, err := flock(d.Host, d.Join(nvmlLock), 0, unix.LOCK_EX|unix.LOCK_NB)
		// With any other error there is no lock to take, and so nobody to wait for.
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return func() { lock.Close() }, true
		}
		if !backoff.Sleep(ctx, nvmlLockInterval) {
			return nil, false
		}
	}
}
