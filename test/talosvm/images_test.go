//go:build node

package talosvm

import (
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"strings"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
	"nri-nvidia-driver/test/oci"
)

// registry is as in the README.
const registry = "registry.example.com/you"

// registryHosts all lead to the one registry on the workstation, so that the manual's commands run as they stand.
var registryHosts = []string{"registry.example.com", "ghcr.io"}

// startRegistry fills it with our release, and with stand-ins for the images of others.
func (m *machine) startRegistry(ca authority) {
	m.StartRegistry(node.Repo, "/var/registry")
	m.Write("/etc/hosts", "127.0.0.1 localhost\n"+gateway+" "+strings.Join(registryHosts, " ")+"\n")
	m.Copy(ca.path+".crt", "/etc/ssl/certs/ca-certificates.crt")
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", node.RegistryAddress
		r.SetXForwarded()
	}}
	ca.serve(gateway+":443", proxy)
	// TLS would take most of the emulated CPU's time.
	go http.ListenAndServe(gateway+":80", proxy) //nolint:errcheck // its clients tell

	publish := exec.Command(node.Tools+"/programs/release", "publish", registry)
	publish.Dir = node.Repo
	m.Finish(publish).OK()

	const base = node.Tools + "/roots/image"
	m.push(node.BaseImage, node.TestImage, base)
	m.push("docker.io/library/debian:stable-slim", node.TestImage, base)
	m.Copy(kube.Bin+"kubelet", "/var/kubelet/usr/local/bin/kubelet")
	m.Link("/run", "/var/kubelet/var/run")
	m.push("ghcr.io/siderolabs/kubelet:v"+kubernetesVersion, node.TestImage, node.Tools+"/roots/node", "/var/kubelet")
	m.Copy(m.tool("installer"), "/var/installer/bin/installer")
	// The imager needs this one compressed.
	m.Command("sh", "-ec", "tar -C /var/installer -c bin | crane append -f - -t ghcr.io/siderolabs/installer-base:"+m.version).OK()
	m.Command(source+"/publish-extensions.sh", m.version, node.NewerVersion).OK()
}

// push is a kube.Loader. The node asks our registry for every host's images.
func (m *machine) push(name string, config v1.ImageConfig, layerDirs ...string) {
	m.Helper()
	archive, err := os.Create("/tmp/image.tar")
	m.Must(err)
	defer archive.Close()
	_, err = oci.WriteOn(archive, name, config, nil, layerDirs...)
	m.Must(err)
	_, path, _ := strings.Cut(name, "/")
	m.Command("sh", "-ec", `mkdir /tmp/image; tar -xf /tmp/image.tar -C /tmp/image; crane push /tmp/image "$0"; rm -r /tmp/image`,
		node.RegistryAddress+"/"+path).OK()
}
