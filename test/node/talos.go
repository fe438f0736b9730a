package node

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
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
	// Talos merges these too, though they are empty.
	n.Write(talosParts+"/01-registries.part", "")
	n.Write(talosParts+"/20-customization.part", "")
	n.Mount("/opt", 0, "")
	n.Must(unix.Mount("", "/tmp", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOEXEC|unix.MS_NOSUID|unix.MS_NODEV, ""))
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
	// Neither containerd nor what it starts can load a module or reboot. The limit is one thread's, so containerd must start from that.
	runtime.LockOSThread()
	for _, capability := range []uintptr{unix.CAP_SYS_MODULE, unix.CAP_SYS_BOOT} {
		n.Must(unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0))
	}
	n.Change(func() { n.Write(talosParts+"/cri.toml", n.Command(Tools+"/talos/talos", talosParts).OK().Output) })
	return "/etc/cri/containerd.toml"
}

// AddTalosExtension lays the released extension over the root, and restarts containerd, which on Talos takes a reboot.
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
