package publish

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/pkg/discover"
	. "nri-nvidia-driver/test/fixture/roottest"
)

// plainState is a state directory that is no mount, which is enough for all but mounting.
func plainState(t *testing.T, files Files) (s *State, top string) {
	top = New(t, Files{"state/": ""}, files)
	host, err := rootfs.Open(top)
	Must(t, err)
	root, err := host.Sub("/state")
	Must(t, err)
	s = &State{host: host, dir: "/state", root: root}
	t.Cleanup(func() { s.Close(); host.Close() })
	return s, top
}

func TestCompareTellsWhatBecameOfEachFile(t *testing.T) {
	const dir = "/state/generations/1"
	file := func(name string) discover.File { return discover.File{Name: name, Source: "/host/" + name} }
	manifest := func(name, source, content string) discover.File {
		return discover.File{Name: name, Source: source, Content: []byte(content)}
	}
	s, top := plainState(t, nil)
	g := &Generation{Dir: dir, Version: "1.0", Binds: map[string]identity{}, Install: discover.Install{
		Programs:  []discover.File{file("a-smi"), file("b-same"), file("c-copy"), file("d-other"), file("e-gone")},
		Libraries: []discover.File{file("lib.so.1.0")},
		Data:      []discover.File{manifest("changed", "", "old"), manifest("removed", "/removed", "old")},
	}}
	for name, file := range contents(&g.Install) {
		Files{path.Join(dir, name): "old"}.Write(t, top)
		if file.Content == nil {
			Files{file.Source: "old"}.Write(t, top)
			info, err := s.Host.Stat(file.Source)
			Must(t, err)
			g.Binds[name] = identify(info)
		}
	}
	Files{"host/a-smi": "newer", "host/d-other": "newer", "host/lib.so.1.0": "newer"}.Write(t, top)
	g.Binds["usr/bin/c-copy"] = identity{}
	var got []Change
	for _, c := range s.Compare(&discover.Install{
		Programs: append(slices.Clone(g.Install.Programs[:4]), file("f-new")), Libraries: g.Install.Libraries,
		Data: []discover.File{manifest("changed", "/changed", "new"), manifest("removed", "", "fallback")},
	}, g) {
		got = append(got, c.Change)
	}
	want := []Change{Renewed, Unchanged, Renewed, Altered, Gone, Added, Renewed, Renewed, Unchanged}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLockOnADirectoryThatWasTakenAwayIsRefused(t *testing.T) {
	s, top := plainState(t, nil)
	Must(t, unix.Rename(top+"/state", top+"/unmounted"))
	Files{"state/": ""}.Write(t, top)
	if err := s.acquire(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestDaemonSeesOthersAndNotItself(t *testing.T) {
	s, _ := plainState(t, nil)
	own, err := s.Announce()
	Must(t, err)
	defer own.Close()
	alone := !OtherDaemon(s.Host, s.Path, own)
	other, err := s.Announce()
	Must(t, err)
	inCompany := OtherDaemon(s.Host, s.Path, own)
	if other.Close(); !alone || !inCompany || !s.DaemonRunning() {
		t.Errorf("alone %t, in company %t, running %t", alone, inCompany, s.DaemonRunning())
	}
}

func TestOnlyLinksThatAreStillOursAreRemoved(t *testing.T) {
	s, top := plainState(t, Files{"dev/char/195:2": "-> theirs"})
	for minor := range uint32(3) {
		Must(t, s.makeCharLink(discover.Node{Path: "/dev/gpu", Major: 195, Minor: minor}))
	}
	Files{"dev/char/195:1": "-> replaced"}.Write(t, top)
	Must(t, s.RemoveNodes(s.Nodes()))
	if left, _ := s.Host.ReadDir("/dev/char", 9); len(left) != 2 || left[0].Name() != "195:1" || len(s.Nodes()) > 0 {
		t.Errorf("left %v, and recorded %v", left, s.Nodes())
	}
}

func TestAnswerIsKeptAndADamagedOneIsNone(t *testing.T) {
	s, top := plainState(t, nil)
	Must(t, s.SaveAnswer(&Answer{Load: 7, Serial: 2, Module: discover.Module{CUDAVersion: "12.4"}}))
	if got := s.Answer(); got.Load != 7 || got.Serial != 2 || got.Module.CUDAVersion != "12.4" {
		t.Errorf("got %+v", got)
	}
	if (Files{"state/" + answerFile: `{"load": 7, "module": `}).Write(t, top); s.Answer() != nil {
		t.Errorf("got %+v", s.Answer())
	}
}

func TestDirectoryOfALaterReleaseOrOfNoneIsNotOpened(t *testing.T) {
	s, _ := plainState(t, Files{"later/format": "2\n"})
	if _, err := Inspect(s.Host, "/later"); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
	if _, err := Inspect(s.Host, "/state"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if lock, free := LockNVML(context.Background(), s.Host, "/state"); lock != nil || !free {
		t.Errorf("got %v, %t", lock, free)
	}
}

func TestGenerationThatIsNoReadOnlyMountIsDamaged(t *testing.T) {
	record, err := json.Marshal(Generation{Install: discover.Install{Libraries: []discover.File{{Name: "libnvidia-ml.so.1"}}}})
	Must(t, err)
	s, _ := plainState(t, Files{"state/generations/1/" + recordFile: string(record), "state/generations/1/usr/": ""})
	dirs, err := s.Generations()
	Must(t, err)
	g, err := s.Read(dirs[0])
	Must(t, err)
	WantError(t, s.Check(g), "mount flags")
}
