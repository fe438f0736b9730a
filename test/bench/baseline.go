package main

import (
	"os"
	"regexp"
	"strings"
	"syscall"

	"nri-nvidia-driver/test/node"
)

// A build is a directory with the two programs, as the node sees it.
type build struct{ name, dir string }

const baselineDir = "/.tools/baseline"

var (
	ours     = build{"this build", node.Repo + "/bin"}
	baseline = build{"the baseline", node.Repo + baselineDir}
)

func (b build) plugin() string { return b.dir + "/nri-nvidia-driver" }

// copyBaseline puts the programs in the repository, which is all that a node sees of this machine.
func copyBaseline(from string) error {
	to := node.FindRepo() + baselineDir
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(from))
}

// clean ends the daemon, and removes all that it made.
func clean(n *node.Node) {
	n.Plugin.Stop(syscall.SIGTERM)
	n.Command(n.Plugin.Path, "cleanup").OK()
}

func (b build) start(n *node.Node) {
	n.Plugin = n.Spawn(b.plugin(), pluginFlags...)
	poll(n, func() bool { return strings.Contains(n.Plugin.Log(), "connected to the runtime") })
}

var hookPath = regexp.MustCompile(`"path":"` + node.StateDir + `/bin/[^"]*"`)

// saveSpec keeps a build's own CDI spec as the kind VENDOR/gpu. It calls the hook in
// the build's directory, as the next build replaces the one in the state directory.
func (b build) saveSpec(n *node.Node, vendor string) {
	n.Command(b.plugin(), "cdi", "generate").OK()
	spec := strings.Replace(n.Read(ourSpec), `"nvidia.com/gpu"`, `"`+vendor+`/gpu"`, 1)
	if !hookPath.MatchString(spec) {
		n.Fatalf("the spec of %s calls no hook:\n%s", b.name, spec)
	}
	n.Write("/run/cdi/"+vendor+".json", hookPath.ReplaceAllLiteralString(spec, `"path":"`+b.dir+`/nri-nvidia-hook"`))
}
