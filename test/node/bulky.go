package node

import (
	"fmt"
	"strings"
)

// StartBulky starts containers with 1.5 MB of variables each, as envFrom can give them, in the namespaces bulky0 and on.
func (n *Node) StartBulky(pods, containers int) (ids []string) {
	var env []string
	for i := range 15 {
		env = append(env, fmt.Sprint("BULK", i, "=", strings.Repeat("x", 100_000)))
	}
	for i := range containers {
		ids = append(ids, n.Background(Container{Env: env, Namespace: fmt.Sprint("bulky", i%pods)}))
	}
	return ids
}
