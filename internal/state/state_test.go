package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
	"nri-nvidia-driver/test/fixture/userns"
)

func openHost(t *testing.T, files Files) *rootfs.Root {
	host, err := rootfs.Open(userns.Host(t, files))
	Must(t, err)
	return host
}

// open returns a state directory that is not locked, so that several daemons can use it.
func open(t *testing.T, host *rootfs.Root, path string) *State {
	s, err := Dir{host, path}.Open()
	Must(t, err)
	s.lock.Close()
	return s
}

func TestDirectoryThatIsNotOursIsLeftWhole(t *testing.T) {
	if !userns.Enter(t) {
		return
	}
	host := openHost(t, Files{"later/format": "2\n", "theirs/file": ""})
	for path, want := range map[string]string{"/later": "newer release", "/theirs": `not ours, such as "file"`} {
		_, err := Dir{host, path}.Open()
		WantError(t, err, want)
	}
	s := open(t, host, "/state")
	Must(t, host.Detach("/state"))
	if err := s.Lock(); !errors.Is(err, fs.ErrNotExist) || Mounted(host) != nil {
		t.Errorf("the lock of one that was unmounted gives %v", err)
	}
}

func TestOneDaemonIsElectedWhateverTheirDirectories(t *testing.T) {
	if !userns.Enter(t) {
		return
	}
	host := openHost(t, nil)
	for _, path := range []string{"/state", "/other"} {
		ofFirst, ofSecond := open(t, host, "/state"), open(t, host, path)
		first, second := &Election{Host: host, Office: Writer}, &Election{Host: host, Office: Writer}
		turn := func(e *Election, s *State, servesDriver bool) bool {
			Must(t, e.Join(s))
			writes := e.IsOpen(Mounted(host))
			e.Stand(s, servesDriver)
			return writes
		}
		got := fmt.Sprint(
			turn(second, ofSecond, false), turn(first, ofFirst, true), turn(second, ofSecond, true), turn(first, ofFirst, true), second.HolderLeft(), ";",
			turn(first, ofFirst, false), second.HolderLeft(), turn(second, ofSecond, true), turn(first, ofFirst, true), ";")
		second.Close()
		got += fmt.Sprint(first.HolderLeft(), ofFirst.DaemonRunning())
		if first.Close(); got != "true true false true false;true true true false;true true" || ofFirst.DaemonRunning() {
			t.Errorf("%s: got %s", path, got)
		}
	}
}

func TestRecordsClaimsAndTheNVMLLockAreShared(t *testing.T) {
	if !userns.Enter(t) {
		return
	}
	s := open(t, openHost(t, nil), "/state")
	record := Record[int]{Dir: s.Dir, Name: AnswerFile}
	if record.Save(new(7)); *record.Load() != 7 {
		t.Error("the record is lost")
	}
	if Must(t, s.Root.WriteFile(AnswerFile, []byte("{"), 0o644)); record.Load() != nil {
		t.Error("a damaged record is taken")
	}
	for _, want := range []bool{true, false} {
		if first, err := s.ClaimRestart("pod", "../container"); first != want || err != nil {
			t.Errorf("got %t, %v", first, err)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	unlock, _ := s.LockNVML(ended)
	_, beside := s.LockNVML(ended)
	unlock()
	if _, after := s.LockNVML(ended); beside || !after {
		t.Errorf("beside it %t, after it %t", beside, after)
	}
}
