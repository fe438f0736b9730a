package node

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/test/oci"
)

const (
	// Socket is containerd's, inside the node.
	Socket = "/run/containerd/containerd.sock"
	// BaseImage has glibc, a loader cache, a shell, probe and cuda-check.
	BaseImage = "localhost/base:test"
	// CrunPath is where the handler "crun" looks for it.
	CrunPath = "/tmp/crun"
)

// containerdConfig is in version 2, which 1.7 and 2.x both read.
const containerdConfig = `version = 2
root = "%[5]s/lib/containerd"
state = %[13]q
grpc = { address = "%[13]s/containerd.sock" }
[debug]
  level = "warn"
[plugins."io.containerd.nri.v1.nri"]
  disable = %[1]t
  plugin_config_path = %[9]q
  plugin_request_timeout = "%[7]s"
  plugin_registration_timeout = "%[8]s"
  default_validator = { enable = %[4]t }
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %[2]q
  restrict_oom_score_adj = true
  disable_apparmor = true
  enable_cdi = %[14]t
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "` + Tools + `/conda/lib/cni"
  conf_dir = "%[5]s/lib/cni-config"
[plugins."io.containerd.grpc.v1.cri".containerd]
  default_runtime_name = %[11]q
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = %[12]q
  options = { BinaryName = %[3]q, SystemdCgroup = %[6]t }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = %[12]q
  options = { BinaryName = %[10]q, SystemdCgroup = %[6]t }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.crun]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = "` + CrunPath + `" }
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.96.0.0/24"}]}}]}`

// StartContainerd starts containerd, or starts it again, and waits for CRI.
func (n *Node) StartContainerd() {
	n.Helper()
	if !n.TryContainerd() {
		n.Fatalf("containerd ended:\n%s", n.Containerd.Log())
	}
}

// StartSecondContainerd starts one where k3s has its own, and returns the node as that one's kubelet would see it.
func (n *Node) StartSecondContainerd(nriOff bool) *Node {
	n.Helper()
	config, machine := n.config, n.machine
	config.NRIOff, config.CDIOff, machine.Var = nriOff, false, "/var/k3s"
	second := On(n.Reporter, machine, config)
	// Its logs and pods are named apart.
	second.socket, second.serial = "/run/k3s/containerd/containerd.sock", 1000
	second.StartContainerd()
	second.ImportAs(BaseImage, TestImage, Tools+"/roots/image")
	return second
}

// RestartContainerd leaves the containers running.
func (n *Node) RestartContainerd() {
	n.Helper()
	n.Containerd.Stop(syscall.SIGTERM)
	n.StartContainerd()
}

// TryContainerd is StartContainerd for one that may crash first.
func (n *Node) TryContainerd() (running bool) {
	if n.config.Runtime != "" {
		// Each runs a copy of itself, which loses its run path.
		n.Change(func() {
			for _, library := range []string{"libseccomp.so.2", "libcrun.so.0", "libyajl.so.2", "libcap.so.2"} {
				n.Link(Tools+"/conda/lib/"+library, "/usr/lib/"+library)
			}
		})
	}
	n.Write(n.machine.Var+"/lib/cni-config/pods.conflist", cniConfig)
	socket := n.socket
	if OnCRIO() {
		n.Containerd, socket = n.spawnCRIO(), crioSocket
	} else {
		n.spawnContainerd()
	}
	n.Eventually("containerd", func() bool {
		if n.Containerd != nil && n.Containerd.Ended() {
			return true
		}
		conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		n.Must(err)
		n.CRI, n.images = cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn)
		if _, err = n.CRI.ListContainers(context.Background(), &cri.ListContainersRequest{}); err != nil {
			n.Must(conn.Close())
		}
		running = err == nil
		return running
	})
	return running
}

func (n *Node) spawnContainerd() {
	m := n.machine
	configFile := m.Var + "/lib/containerd.toml"
	if n.config.containerdConfig != nil {
		configFile = n.config.containerdConfig(n)
	} else {
		n.Write(configFile, fmt.Sprintf(containerdConfig, n.config.NRIOff, BaseImage, m.Runtime, n.config.NRIValidator, m.Var, m.Systemd,
			n.nriTimeout(), m.allow(api.DefaultPluginRegistrationTimeout), n.nriConfigDir(), n.nvidiaHandler(), n.defaultHandler(), n.baseSpec(), path.Dir(n.socket),
			!n.config.CDIOff))
	}
	if m.Systemd {
		n.Command("systemctl", "start", "containerd").OK()
	} else {
		n.Must(os.Setenv("PATH", m.Containerd+":"+strings.TrimPrefix(os.Getenv("PATH"), m.Containerd+":")))
		n.Containerd = n.Spawn(m.Containerd+"/containerd", "--config", configFile)
	}
}

func (n *Node) nriTimeout() time.Duration {
	return cmp.Or(n.config.NRITimeout, n.machine.allow(api.DefaultPluginRequestTimeout))
}

func (n *Node) nriConfigDir() string { return cmp.Or(n.config.NRIConfigDir, "/etc/nri/conf.d") }

// Ctr runs containerd's own client.
func (n *Node) Ctr(args ...string) Result {
	n.Helper()
	return n.Command(n.machine.Containerd+"/ctr", append([]string{"--address", n.socket, "--namespace", "k8s.io"}, args...)...)
}

// Image makes an image of the base image and a layer that fill writes under dir.
// A file named .wh.NAME there removes NAME.
func (n *Node) Image(fill func(dir string)) string { return n.LayeredOn(BaseImage, fill) }

// LayeredOn is Image on another that this node has made.
func (n *Node) LayeredOn(base string, fill func(dir string)) string {
	dir, name := "/var/lib/"+n.name("layer"), n.name("localhost/image:")
	n.Mkdir(dir)
	fill(dir)
	n.importOn(n.layers[base], name, TestImage, dir)
	return name
}

// ImageOf makes an image with one layer for each directory.
func (n *Node) ImageOf(layerDirs ...string) string {
	name := n.name("localhost/image:")
	n.ImportAs(name, TestImage, layerDirs...)
	return name
}

// TestImage has a command for when the image serves as the pod sandbox.
var TestImage = v1.ImageConfig{Cmd: []string{"sleep", "infinity"}, Env: []string{"PATH=/usr/sbin:/usr/bin"}}

// ImportAs is ImageOf with a given name and configuration.
func (n *Node) ImportAs(name string, config v1.ImageConfig, layerDirs ...string) {
	n.importOn(nil, name, config, layerDirs...)
}

func (n *Node) importOn(base []v1.Descriptor, name string, config v1.ImageConfig, layerDirs ...string) {
	archive, err := os.Create(filepath.Join(os.TempDir(), "image.tar"))
	n.Must(err)
	defer archive.Close()
	n.layers[name], err = oci.WriteOn(archive, name, config, base, layerDirs...)
	n.Must(err)
	n.Import(archive.Name(), name)
}

// Import loads an image archive, and waits until CRI knows the image.
func (n *Node) Import(archive, name string) {
	n.Helper()
	if OnCRIO() {
		n.importIntoCRIO(archive, name)
	} else {
		n.Ctr("images", "import", archive).OK()
	}
	n.Eventually("image "+name, func() bool { return n.HasImage(name) })
}

// HasImage reports whether CRI knows an image.
func (n *Node) HasImage(name string) bool {
	status, _ := n.images.ImageStatus(context.Background(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	return status.GetImage() != nil
}
