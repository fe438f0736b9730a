package specdir

import (
	"encoding/json"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/driver/layout"
)

// Outline is what one of our specs offers. It is zero for a damaged one.
type Outline struct {
	// Tree is the driver that it mounts.
	Tree  string
	Names []string
	// Control has the nodes that come with every device, and Nodes all others. Both are keyed by path.
	Control, Nodes map[string]Numbers
}

// Numbers are those of a device node.
type Numbers struct{ Major, Minor int64 }

// OutlineOf reads a spec that we wrote.
func OutlineOf(content []byte) Outline {
	var spec specs.Spec
	if json.Unmarshal(content, &spec) != nil {
		return Outline{}
	}
	hooks := spec.ContainerEdits.Hooks
	if len(hooks) == 0 || hooks[0] == nil {
		return Outline{}
	}
	outline := Outline{Tree: layout.InstalledBy(hooks[0].Args), Control: map[string]Numbers{}, Nodes: map[string]Numbers{}}
	addNodes(outline.Control, spec.ContainerEdits)
	for _, device := range spec.Devices {
		outline.Names = append(outline.Names, device.Name)
		addNodes(outline.Nodes, device.ContainerEdits)
	}
	return outline
}

func addNodes(nodes map[string]Numbers, edits specs.ContainerEdits) {
	for _, node := range edits.DeviceNodes {
		if node != nil {
			nodes[node.Path] = Numbers{node.Major, node.Minor}
		}
	}
}
