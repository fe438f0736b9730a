package node

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// StockTalos is Talos 1.13 with NVIDIA's extensions and none of ours, so NRI is off.
// containerd's config is Talos's own, merged by Talos's code.
func StockTalos() Config {
	return Config{NoPlugin: true, Prepare: prepareTalos, containerdConfig: talosConfig, Needs: []string{"talos", "toolkit", "loaders"}}
}

const talosParts = "/etc/cri/conf.d"

// testPart has what the simulated node needs, and the handler of Talos's toolkit extension.
const testPart = `[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = %q
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dirs = ["` + Tools + `/conda/lib/cni"], conf_dir = "/var/lib/cni-config" }
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes]
  runc = { options = { BinaryName = %q } }
  nvidia = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "` + ToolkitRuntime + `" } }
`

func prepareTalos(n *Node) {
	n.Write("/etc/cri/containerd.toml", n.Read(Tools+"/talos/source/hack/cri-containerd.toml"))
	n.Write(talosParts+"/00-base.part", n.Read(Tools+"/talos/source/hack/cri-plugin.part"))
	n.Write(talosParts+"/05-test.part", fmt.Sprintf(testPart, BaseImage, n.machine.Runtime))
	n.Write(talosParts+"/base-spec.json", n.Ctr("oci", "spec").OK().Output)

	// The root's own libc is musl, and glibc lies beside the driver.
	for _, library := range n.Glob(multiarch + "/*") {
		n.Must(os.Rename(library, Talos113.Lib+"/"+filepath.Base(library)))
	}
	for _, musl := range n.Glob(Tools + "/loaders/ld-musl-*") {
		n.Copy(musl, "/usr/lib/libc.so")
		n.Link("libc.so", "/usr/lib/"+filepath.Base(musl))
	}
	n.InstallToolkit()
	n.Command(Tools+"/toolkit/nvidia-ctk", "cdi", "generate", "--mode=nvml", "--output=/run/cdi/nvidia.yaml").OK()

	const persistenced = "/run/nvidia-persistenced"
	n.Must(os.Mkdir(persistenced, 0o700))
	_, err := net.Listen("unix", persistenced+"/socket")
	n.Must(err)
}

func talosConfig(n *Node) string {
	n.Change(func() { n.Write(talosParts+"/cri.toml", n.Command(Tools+"/talos/talos", talosParts).OK().Output) })
	return "/etc/cri/containerd.toml"
}

// AddTalosExtension lays the released extension over the root, and restarts containerd.
func (n *Node) AddTalosExtension() {
	n.Helper()
	const unpacked = "/tmp/extension"
	n.Mkdir(unpacked)
	n.Ctr("images", "import", Repo+"/dist/nri-nvidia-driver-talos.tar").OK()
	n.Ctr("images", "mount", "localhost/nri-nvidia-driver-talos:"+n.OwnVersion(), unpacked).OK()
	n.Change(func() { n.Must(os.CopyFS("/", os.DirFS(unpacked+"/rootfs"))) })
	n.Ctr("images", "unmount", unpacked).OK()
	n.RestartContainerd()
}
