//go:build node

// Package compat holds this checkout to each commit in releases.txt. What is
// expected comes from that commit's own source and programs.
package compat

import (
	"bytes"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"nri-nvidia-driver/test/node"
)

//go:embed releases.txt
var releases string

// A checkout is the root of a source tree in which make build has run.
type checkout string

func (c checkout) path(name string) string { return filepath.Join(string(c), name) }
func (c checkout) plugin() string          { return c.path("bin/nri-nvidia-driver") }

func today() checkout {
	if node.Inside() {
		return node.Repo
	}
	return checkout(node.FindRepo())
}

// eachRelease runs a subtest for each release. needs names more directories of .tools.
func eachRelease(t *testing.T, body func(t *testing.T, release checkout), needs ...string) {
	commits := strings.Fields(releases)
	if len(commits) == 0 {
		t.Fatal("releases.txt names no commit")
	}
	for _, commit := range commits {
		t.Run(commit[:7], func(t *testing.T) {
			if !node.Inside() {
				node.Need(t, append(needs, "release-"+commit)...)
			}
			body(t, checkout(today().path(".tools/release-"+commit)))
		})
	}
}

// eachReleaseOnANode gives each release a node on which no plugin has run.
func eachReleaseOnANode(t *testing.T, body func(t *testing.T, n *node.Node, release checkout)) {
	if !node.Inside() {
		t.Parallel()
	}
	eachRelease(t, func(t *testing.T, release checkout) {
		node.Test(t, node.Config{NoPlugin: true, Prepare: furnish}, func(n *node.Node) { body(t, n, release) })
	})
}

// output runs a program that must succeed in a directory, and returns its standard output.
func output(t *testing.T, dir checkout, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.Command(program, args...)
	command.Dir, command.Stderr = string(dir), &stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", command, err, stdout, &stderr)
	}
	return string(stdout)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	must(t, err)
	return string(content)
}

func write(t *testing.T, file, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(t, os.WriteFile(file, []byte(content), 0o644))
}
