package node

import (
	"fmt"
	"net"
	"path/filepath"
)

// RegistryAddress is on the loopback device of the test's own network namespace.
const RegistryAddress = "127.0.0.1:5000"

const registryConfig = `{version: 0.1, log: {level: error}, storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}}`

// StartRegistry starts Debian's registry server, from a checkout and with a directory of its own.
func (n *Node) StartRegistry(repo, dir string) {
	config := filepath.Join(dir, "registry.yaml")
	n.Write(config, fmt.Sprintf(registryConfig, dir, RegistryAddress))
	n.Spawn(repo+"/.tools/registry/usr/bin/docker-registry", "serve", config)
	n.Eventually("the registry", func() bool {
		conn, err := net.Dial("tcp", RegistryAddress)
		return err == nil && conn.Close() == nil
	})
}
