package publish

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
)

const (
	answerFile   = "nvml.json"
	nvmlLockFile = "nvml.lock"

	nvmlLockInterval = 100 * time.Millisecond
)

// Answer is what NVML said during one load of the module. It is kept here so that
// instances agree on it, and a new one need not wake the GPUs.
type Answer struct {
	Load uint64 `json:"load"`
	// Serial orders the answers of that load.
	Serial int             `json:"serial"`
	Module discover.Module `json:"module"`
}

// Answer returns the saved answer, or nil.
func (s *State) Answer() *Answer {
	var answer *Answer
	content, err := s.root.ReadFile(answerFile, maxRecordSize)
	if err != nil || json.Unmarshal(content, &answer) != nil {
		return nil
	}
	return answer
}

// SaveAnswer replaces the saved answer.
func (s *State) SaveAnswer(answer *Answer) error {
	content, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return s.root.WriteFileAtomic(answerFile, content, 0o644)
}

// AnswerPath returns the saved answer's host path.
func AnswerPath(stateDir string) string { return stateDir + "/" + answerFile }

// LockNVML waits until no other process that uses a state directory runs NVML, and
// keeps them from it until the result is closed. It reports false if ctx ends first.
// Where there is no lock to take, the file is nil.
func LockNVML(ctx context.Context, host *rootfs.Root, dir string) (*os.File, bool) {
	s, err := Inspect(host, dir)
	if err != nil {
		return nil, true
	}
	defer s.Close()
	for {
		lock, err := s.flock(nvmlLockFile, 0, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return lock, true
		}
		select {
		case <-ctx.Done():
			return nil, false
		case <-time.After(nvmlLockInterval):
		}
	}
}
