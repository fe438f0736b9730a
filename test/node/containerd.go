package node

import (
	"cmp"
	"context"
	"fmt"
	"os"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/hack/oci"
)

const (
	// Socket is containerd's, inside the node.
	Socket = "/run/containerd/containerd.sock"
	// BaseImage has glibc, a loader cache, a shell, probe and cuda-check.
	BaseImage = "localhost/base:test"
)

// containerdConfig is in version 2, which 1.7 and 2.x both read.
const containerdConfig = `version = 2
[debug]
  level = "warn"
[plugins."io.containerd.nri.v1.nri"]
  disable = %[1]t
  default_validator = { enable = %[4]t }
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = %[2]q
  restrict_oom_score_adj = true
  disable_apparmor = true
  enable_cdi = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "` + Tools + `/conda/lib/cni"
  conf_dir = "/var/lib/cni-config"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = %[3]q }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  options = { BinaryName = %[3]q }
`

const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}`

func containerdDir() string {
	return Tools + "/containerd-" + cmp.Or(os.Getenv("TEST_CONTAINERD"), "2.2")
}

// StartContainerd starts containerd, or starts it again, and waits for CRI.
func (n *Node) StartContainerd() {
	runtime := Tools + "/runc/runc"
	if n.config.Runtime != "" {
		runtime = Tools + "/conda/bin/" + n.config.Runtime
		// Each runs a copy of itself, which loses its run path.
		n.Change(func() {
			for _, library := range []string{"libseccomp.so.2", "libcrun.so.0", "libyajl.so.2", "libcap.so.2"} {
				n.Link(Tools+"/conda/lib/"+library, "/usr/lib/"+library)
			}
		})
	}
	n.Write("/tmp/containerd.toml", fmt.Sprintf(containerdConfig, n.config.NRIOff, BaseImage, runtime, n.config.NRIValidator))
	n.Write("/var/lib/cni-config/pods.conflist", cniConfig)
	n.Must(os.Setenv("PATH", containerdDir()+":/usr/bin:/usr/sbin"))
	n.Containerd = n.Spawn(containerdDir()+"/containerd", "--config", "/tmp/containerd.toml")
	n.Eventually("containerd", func() bool {
		conn, err := grpc.NewClient("unix://"+Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		n.Must(err)
		n.CRI, n.images = cri.NewRuntimeServiceClient(conn), cri.NewImageServiceClient(conn)
		if _, err = n.CRI.ListContainers(context.Background(), &cri.ListContainersRequest{}); err != nil {
			n.Must(conn.Close())
		}
		return err == nil
	})
}

// Ctr runs containerd's own client.
func (n *Node) Ctr(args ...string) Result {
	n.Helper()
	return n.Command(containerdDir()+"/ctr", append([]string{"--namespace", "k8s.io"}, args...)...)
}

// Image makes an image of the base image and a layer that fill writes under dir.
// A file named .wh.NAME there removes NAME.
func (n *Node) Image(fill func(dir string)) string {
	dir := "/var/lib/" + n.name("layer")
	n.Mkdir(dir)
	fill(dir)
	return n.ImageOf(Tools+"/roots/image", dir)
}

// ImageOf makes an image with one layer for each directory.
func (n *Node) ImageOf(layerDirs ...string) string {
	name := n.name("localhost/image:")
	n.importImage(name, layerDirs...)
	return name
}

func (n *Node) importImage(name string, layerDirs ...string) {
	archive, err := os.Create("/tmp/image.tar")
	n.Must(err)
	defer archive.Close()
	// The command is for when the image serves as the pod sandbox.
	n.Must(oci.Write(archive, name, v1.ImageConfig{Cmd: []string{"sleep", "infinity"}, Env: []string{"PATH=/usr/sbin:/usr/bin"}}, layerDirs...))
	n.Import(archive.Name(), name)
}

// Import loads an image archive, and waits until CRI knows the image.
func (n *Node) Import(archive, name string) {
	n.Helper()
	n.Ctr("images", "import", archive).OK()
	n.Eventually("image "+name, func() bool {
		status, _ := n.images.ImageStatus(context.Background(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
		return status.GetImage() != nil
	})
}
