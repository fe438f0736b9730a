//go:build node

package compat

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

var (
	// The hook has no help, so its subcommands come from the table in the release's reference.
	hookRow  = regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|(.*)$")
	hookFlag = regexp.MustCompile("`(--[a-z-]+)")
	// confRank is the start of our file's name in ld.so.conf.d, which depends on the image.
	confRank = regexp.MustCompile(`/(?:00|zz|[^/]*\.0)(-nri-nvidia-driver\.conf)$`)

	hookValues = map[string]string{
		"--link": "target::/opt/link", "--folder": "/opt/app/lib", "--ldconfig-path": "/absent",
		"--host-driver-version": node.Version, "--host-cuda-version": "12.4", "--cuda-compat-container-root": "/compat",
		"--mode": "711", "--path": "/opt/app",
	}
)

func TestHookSubcommands(t *testing.T) {
	eachReleaseOnANode(t, func(t *testing.T, n *node.Node, release checkout) {
		_, section, _ := strings.Cut(n.Read(release.path("docs/reference.md")), "\n## nvidia-cdi-hook\n")
		section, _, _ = strings.Cut(section, "\n## ")
		rows := hookRow.FindAllStringSubmatch(section, -1)
		if len(rows) == 0 {
			t.Fatal("the release's reference lists no subcommands")
		}
		for _, row := range rows {
			args := []string{row[1]}
			for _, m := range hookFlag.FindAllStringSubmatch(row[2], -1) {
				if hookValues[m[1]] == "" {
					t.Fatalf("give %s a value in hookValues", m[1])
				}
				args = append(args, m[1], hookValues[m[1]])
			}
			// An unknown subcommand succeeds too, so only its effect tells.
			requireKept(t, row[1], hookEffect(t, n, release, args), hookEffect(t, n, today(), args))
		}
	})
}

// hookEffect runs a checkout's hook on a new root, and returns the files that it made or changed.
func hookEffect(t *testing.T, n *node.Node, c checkout, args []string) facts {
	bundle, err := os.MkdirTemp("", "bundle")
	n.Must(err)
	root := bundle + "/rootfs"
	n.Must(os.CopyFS(root, os.DirFS(node.Tools+"/roots/image")))
	n.CopyLibraries(node.NewerVersion, root+"/compat")
	n.Mknod(root+"/dev/nvidia0", 195, 0, 0o666)
	n.Write(root+"/proc/driver/nvidia/params", "ModifyDeviceFiles: 1\n")
	n.Write(bundle+"/config.json", `{"root": {"path": "rootfs"}}`)
	n.Write(bundle+"/state.json", fmt.Sprintf(`{"bundle": %q}`, bundle))
	n.Link(c.path("bin/nri-nvidia-hook"), bundle+"/nvidia-cdi-hook")

	before := files(t, root)
	n.Command(bundle+"/nvidia-cdi-hook", append(args, "--container-spec", bundle+"/state.json")...).OK()
	changed := facts{}
	for entry, sum := range files(t, root) {
		if old, existed := before[entry]; !existed || old != sum {
			changed[entry] = true
		}
	}
	return changed
}

// files maps the name, mode and link target of each file to the sum of its content.
func files(t *testing.T, root string) map[string][sha256.Size]byte {
	found := map[string][sha256.Size]byte{}
	must(t, filepath.Walk(root, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content string
		if info.Mode().IsRegular() {
			content = read(t, file)
		}
		target, _ := os.Readlink(file)
		entry := fmt.Sprint(confRank.ReplaceAllString(strings.TrimPrefix(file, root), "$1"), " ", info.Mode(), " ", target)
		found[entry] = sha256.Sum256([]byte(content))
		return nil
	}))
	return found
}
