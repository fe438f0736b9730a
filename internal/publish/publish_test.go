package publish

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/publish/specdir"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/elftest"
	"nri-nvidia-driver/test/fixture/hosttest"
	. "nri-nvidia-driver/test/fixture/roottest"
	"nri-nvidia-driver/test/fixture/userns"
)

// node is a host with a driver and an open state directory.
type node struct {
	*testing.T
	Publisher
	top string
}

// onNode runs a test in a user namespace.
func onNode(t *testing.T, test func(n node)) {
	if !userns.Enter(t) {
		return
	}
	top := userns.Host(t, hosttest.Module(), hosttest.Install(), Files{"run/": "", "usr/bin/nvidia-debugdump": program("1")})
	host, err := rootfs.Open(top)
	Must(t, err)
	s, err := state.Dir{Host: host, Path: "/run/state"}.Open()
	Must(t, err)
	hook, err := FindHook()
	Must(t, err)
	log, _ := logtest.NewNullLogger()
	test(node{t, Publisher{State: s, Specs: specdir.Dir{Host: host, Path: "/run/cdi"}, Hook: hook, Log: log}, top})
}

func program(text string) string { return string(elftest.Library{Text: text}.Bytes()) }

func (n node) find() *discover.Install {
	driver, err := discover.Find(n.Context(), discover.Options{HostRoot: n.top, NVML: discover.NVMLOff})
	Must(n.T, err)
	return &driver.Install
}

// publish builds the only generation.
func (n node) publish() *Generation {
	dirs, _ := n.Generations()
	for _, dir := range dirs {
		Must(n.T, n.Release(dir))
	}
	Must(n.T, n.Build(Generation{Version: hosttest.Version, Install: *n.find()}))
	dirs, _ = n.Generations()
	if len(dirs) != 1 {
		n.Fatalf("the generations are %v", dirs)
	}
	g, err := n.Read(dirs[0])
	Must(n.T, err)
	return g
}

func (n node) read(hostPath string) string {
	content, _ := n.Host.ReadFile(hostPath, 1<<20)
	return string(content)
}

func TestGenerationIsReadOnlyOutlivesTheHostsFilesAndShowsDamage(t *testing.T) {
	onNode(t, func(n node) {
		g, source := n.publish(), "/usr/lib64/libcuda.so."+hosttest.Version
		want := n.read(source)
		Must(t, n.Host.Remove(source))
		if Must(t, g.Check(n.Host, g.Dir)); n.read(g.Tree()+"/lib64/libcuda.so.1") != want || n.Outdated(g) {
			t.Error("the published library is not the host's")
		}
		for _, file := range []string{"/bin/nvidia-smi", "/bin/new"} {
			if err := os.WriteFile(n.top+g.Tree()+file, nil, 0o644); !errors.Is(err, unix.EROFS) {
				t.Errorf("writing %s: %v", file, err)
			}
		}
		Must(t, n.Host.Detach(g.Tree()+"/bin/nvidia-smi"))
		WantError(t, g.Check(n.Host, g.Dir), "is not the file that was published")
		Must(t, unix.Mount("", n.top+g.Dir, "", unix.MS_BIND|unix.MS_REMOUNT, ""))
		WantError(t, g.Check(n.Host, g.Dir), "mount flags")
	})
}

func TestWhichFilesSupersedeAGeneration(t *testing.T) {
	const dump, encoder = "usr/bin/nvidia-debugdump", "usr/lib64/libnvidia-encode.so." + hosttest.Version
	onNode(t, func(n node) {
		for _, c := range []struct {
			name    string
			written []Files
			removed string
			want    string
		}{
			{"nothing", nil, "", "false <nil>"},
			{"a library more", []Files{{encoder: string(elftest.Library{SONAME: "libnvidia-encode.so.1"}.Bytes())}}, "", "true <nil>"},
			{"a library less", nil, encoder, `false the host's "/` + encoder + `" is gone`},
			{"the same program again", []Files{{dump: program("1")}}, "", "true <nil>"},
			{"a program that names no version", []Files{{dump: program("22")}}, "", `false the host's "/` + dump + `" has changed`},
			{"the same in a whole rebuild", []Files{hosttest.Install(), {dump: program("333")}}, "", "true <nil>"},
		} {
			g := n.publish()
			for _, files := range c.written {
				files.Write(t, n.top)
			}
			if c.removed != "" {
				Must(t, n.Host.Remove(c.removed))
			}
			if newer, err := n.Supersedes(n.find(), g); !strings.HasPrefix(fmt.Sprint(newer, " ", err), c.want) {
				t.Errorf("%s: got %t, %v", c.name, newer, err)
			}
		}
	})
}

func TestNvidiaSMIThatArrivesLaterSupersedesAGeneration(t *testing.T) {
	const smi = "usr/bin/nvidia-smi"
	onNode(t, func(n node) {
		Must(t, n.Host.Remove(smi))
		g := n.publish()
		for _, c := range []struct{ name, file, content, want string }{
			{"half of it", smi, program(hosttest.Version)[:100], "false <nil>"},
			{"all of it", smi, program(hosttest.Version), "true <nil>"},
			// With no nvidia-smi this one is the first program, and still names no version.
			{"another program", "usr/bin/nvidia-debugdump", program("22"), `false the host's "/usr/bin/nvidia-debugdump" has changed`},
		} {
			_ = n.Host.Remove(smi)
			Files{c.file: c.content}.Write(t, n.top)
			if newer, err := n.Supersedes(n.find(), g); !strings.HasPrefix(fmt.Sprint(newer, " ", err), c.want) {
				t.Errorf("%s: got %t, %v", c.name, newer, err)
			}
		}
	})
}

func TestOperatorRootShowsOurTreeAndLeavesAnothersAlone(t *testing.T) {
	onNode(t, func(n node) {
		g := n.publish()
		require := func(want OperatorRoot) {
			t.Helper()
			if got, err := InspectOperatorRoot(n.Host); err != nil || got.Ours != want.Ours || got.Taken != want.Taken {
				t.Errorf("got %+v, %v, want %+v", got, err, want)
			}
		}
		Must(t, errors.Join(n.Expose(g), g.Check(n.Host, layout.OperatorRoot)))
		require(OperatorRoot{Ours: true})
		Must(t, unix.Mount("driver", n.top+layout.OperatorRoot, "tmpfs", 0, ""))
		require(OperatorRoot{Taken: true})
		WantError(t, checkNotCovered(n.Host), "stop its driver container")
		Must(t, errors.Join(n.Host.Detach(layout.OperatorRoot), n.Expose(nil)))
		require(OperatorRoot{})
		Files{OperatorTree + "/theirs": ""}.Write(t, n.top)
		require(OperatorRoot{Taken: true})
	})
}

func TestEachBuildCallsItsOwnHookUntilTheWriterLinksAllNames(t *testing.T) {
	onNode(t, func(old node) {
		require := func(n node, state HookState, want string) {
			t.Helper()
			found, err := n.InspectHook()
			if got := fmt.Sprint(n.read(n.Join(n.Hook.Name)), ", ", n.read(n.Join("bin/nvidia-cdi-hook"))); got != want || found != state || err != nil {
				t.Errorf("got %d, %q, %v, want %d, %q", found, got, err, state, want)
			}
		}
		Must(t, old.InstallHook())
		userns.SetHook(t, "the next")
		next := old
		next.Hook, _ = FindHook()
		Must(t, next.InstallHook())
		require(old, HookReady, "a hook, a hook")
		require(next, HookUnlinked, "the next, a hook")
		Must(t, next.LinkHook())
		require(old, HookBorrowed, "the next, the next")
		require(next, HookReady, "the next, the next")
		// Its source has been overwritten, as by an upgrade in place.
		Must(t, old.InstallHook())
		require(old, HookUnlinked, "the next, the next")

		Must(t, unix.Mount("", old.top+old.Path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOEXEC, ""))
		noexec := HookIsNoexec(old.Dir)
		if Must(t, next.AllowHook()); !noexec || HookIsNoexec(old.Dir) {
			t.Errorf("noexec was %t", noexec)
		}
	})
}

func TestRelayFollowsADaemonsSocket(t *testing.T) {
	onNode(t, func(n node) {
		const dir = "/run/" + relay.Persistenced
		running := []discover.Share{{Source: dir, Destination: "/var" + dir}}
		Must(t, n.Host.MkdirAll(dir))
		for _, shares := range [][]discover.Share{running, running, nil} {
			if Must(t, n.Host.Remove(dir+"/socket")); shares != nil {
				Must(t, unix.Mknod(n.top+dir+"/socket", unix.S_IFSOCK|0o666, 0))
			}
			stale := n.StaleRelays(shares, false)
			if len(stale) != 1 {
				t.Fatalf("stale: %v", stale)
			}
			Must(t, n.UpdateRelay(stale[0]))
			if relay.Identify(n.Host, relay.Dir(n.Path, relay.Persistenced, false), "socket") != relay.Identify(n.Host, dir, "socket") || n.StaleRelays(shares, false) != nil {
				t.Errorf("the relay does not match %v", shares)
			}
		}
	})
}

func TestOperatorRootHasADaemonsSocketUnlessAnotherHasThePlace(t *testing.T) {
	onNode(t, func(n node) {
		const dir = "/run/" + relay.Persistenced
		exposed, g := relay.ExposedDir(relay.Persistenced), n.publish()
		host, err := discover.Open(discover.Options{HostRoot: n.top})
		Must(t, err)
		// restart reports whether the new socket is exposed.
		restart := func() bool {
			t.Helper()
			Must(t, errors.Join(n.Host.MkdirAll(dir), n.Host.Remove(dir+"/socket"), unix.Mknod(n.top+dir+"/socket", unix.S_IFSOCK|0o666, 0)))
			shares := host.Shares(layout.OperatorRoot)
			for _, stale := range n.StaleRelays(shares, true) {
				Must(t, n.UpdateRelay(stale))
			}
			if stale := n.StaleRelays(shares, true); stale != nil || len(shares) != 1 || shares[0].Source != dir {
				t.Errorf("the shares are %v, and stale: %v", shares, stale)
			}
			return relay.Identify(n.Host, exposed, "socket") == relay.Identify(n.Host, dir, "socket")
		}
		for _, where := range []string{"on /run", "on a mount of its own"} {
			Must(t, n.Expose(g))
			first := restart()
			Must(t, os.Chmod(n.top+dir, 0o700))
			second := restart()
			Must(t, n.Expose(g))
			if info, err := os.Stat(n.top + exposed); !first || !second || err != nil || info.Mode().Perm() != 0o700 {
				t.Errorf("%s: exposed %t and %t, in %v, %v", where, first, second, info, err)
			}
			Must(t, n.Expose(nil))
			if n.Host.Has(layout.OperatorRoot+"/run", unix.S_IFDIR) || !n.Host.Has(dir+"/socket", unix.S_IFSOCK) {
				t.Errorf("%s: the wrong socket was withdrawn", where)
			}
			Must(t, unix.Mount("daemon", n.top+dir, "tmpfs", 0, "mode=755"))
		}

		Must(t, n.Expose(g))
		Files{exposed + "/socket": "theirs"}.Write(t, n.top)
		restart()
		if Must(t, n.Expose(nil)); n.read(exposed+"/socket") != "theirs" {
			t.Error("another's file is gone")
		}

		// A driver container takes the root after the last look at it.
		Must(t, errors.Join(n.Host.Remove(exposed+"/socket"), n.Expose(g)))
		stale := n.StaleRelays(host.Shares("/"), true)
		Must(t, unix.Mount("driver", n.top+layout.OperatorRoot, "tmpfs", 0, ""))
		if Must(t, n.UpdateRelay(stale[0])); n.Host.Has(exposed, unix.S_IFDIR) {
			t.Error("we wrote to a driver container's root")
		}
	})
}

func TestCleanupRemovesOursAndOnlyThat(t *testing.T) {
	onNode(t, func(n node) {
		Files{"dev/char/195:2": "-> theirs"}.Write(t, n.top)
		// A user namespace can make no node, but the links are made all the same.
		for minor := range uint32(3) {
			WantError(t, n.MakeNode(discover.Node{Path: "/dev/gpu", Major: 195, Minor: minor}), "cannot create /dev/gpu")
		}
		Files{"dev/char/195:1": "-> replaced"}.Write(t, n.top)
		Must(t, errors.Join(n.Expose(n.publish()), n.WriteSpec(cdi.KindGPU, []byte("{}"))))
		daemon := state.Election{Host: n.Host}
		Must(t, daemon.Join(n.State))
		n.Close()

		_, err := Cleanup(n.Dir, n.Specs)
		WantError(t, err, "still running")
		daemon.Close()
		_, err = Cleanup(state.Dir{Host: n.Host, Path: "/run/other"}, n.Specs)
		WantError(t, err, `--state-dir "/run/state"`)
		_, err = Cleanup(n.Dir, n.Specs)
		Must(t, err)
		left, _ := filepath.Glob(n.top + "/[dr][eu][vn]/*")
		links, _ := filepath.Glob(n.top + "/dev/char/*")
		if got := strings.ReplaceAll(fmt.Sprint(left, links), n.top, ""); got != "[/dev/char] [/dev/char/195:1 /dev/char/195:2]" {
			t.Errorf("left: %s", got)
		}
	})
}
