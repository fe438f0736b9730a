//go:build node

package talosvm

import (
	"regexp"
	"strings"

	"nri-nvidia-driver/test/manual"
	"nri-nvidia-driver/test/node"
)

const guide = "docs/install.md"

// block returns the one block of a page that has some text, with this node in the place of the manual's.
func (m *machine) block(page, text string) string {
	m.Helper()
	found, err := manual.Block(m.Read(node.Repo+"/"+page), text)
	m.Must(err)
	return strings.NewReplacer("--nodes NODE", "--nodes "+nodeAddress, "node/NODE", "node/node", "node NODE", "node node").Replace(found)
}

// shell runs commands as an administrator would, who has published the release and typed the guide's first block.
func (m *machine) shell(commands ...string) node.Result {
	m.Helper()
	first := talosVersion.ReplaceAllString(m.block(guide, "TALOS=v"), "TALOS="+m.version)
	return m.Command("bash", "-ec", "REGISTRY="+registry+" VERSION="+m.OwnVersion()+"\n"+first+strings.Join(commands, "\n"))
}

var talosVersion = regexp.MustCompile(`TALOS=\S+`)
