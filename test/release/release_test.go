//go:build node

// Package release tests what make release has written to dist, and make publish.
package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"nri-nvidia-driver/test/isolate"
	"nri-nvidia-driver/test/node"
)

const isolatedVariable = "TEST_RELEASE_ISOLATED"

var (
	repo   = node.FindRepo()
	dist   = repo + "/dist/"
	arches = []string{"amd64", "arm64"}
)

// machine is this one, with its compilers, in a directory and namespaces of the test's own.
type machine struct {
	*node.Node
	dir string
}

func test(t *testing.T, body func(m machine), needs ...string) {
	if os.Getenv(isolatedVariable) != "" {
		m := machine{node.On(t, node.Machine{Plugin: repo + "/bin/nri-nvidia-driver", Slowness: 1}, node.Config{}), t.TempDir()}
		m.Must(isolate.Begin())
		m.Must(isolate.Mount("proc", "/proc", "proc", 0, ""))
		t.Setenv("TMPDIR", m.dir)
		body(m)
		return
	}
	node.Need(t, append(needs, "toolchain")...)
	node.Rerun(t, func(args []string) (string, error) {
		again := exec.Command("/proc/self/exe", args...)
		again.Env, again.SysProcAttr = append(os.Environ(), isolatedVariable+"=1"), isolate.Attributes()
		output, err := again.CombinedOutput()
		return string(output), err
	})
}

// shell runs a script in the test's directory, with the release's tools and $REPO.
func (m machine) shell(script string, args ...string) node.Result {
	m.Helper()
	command := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	command.Dir = m.dir
	command.Env = append(os.Environ(), "REPO="+repo, "MAKEFLAGS=",
		"PATH="+os.Getenv("PATH")+":"+repo+"/.tools/toolchain/bin:"+repo+"/.tools/conda/bin")
	return m.Finish(command)
}

// unpack returns a new directory with what a tar archive or a squashfs image holds.
func (m machine) unpack(archive string) string {
	m.Helper()
	dir, err := os.MkdirTemp(m.dir, "")
	m.Must(err)
	if strings.HasSuffix(archive, ".raw") {
		m.shell(`unsquashfs -f -d "$2" "$1"`, archive, dir).OK()
	} else {
		m.Command("tar", "-xf", archive, "-C", dir).OK()
	}
	return dir
}

// files lists all but directories.
func (m machine) files(dir string) (names []string) {
	m.Must(filepath.WalkDir(dir, func(name string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(name, dir+"/"))
		}
		return err
	}))
	return names
}
