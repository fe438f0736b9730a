//go:build node

package compat

import (
	"io"
	"net/http"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/test/fixture/elftest"
	"nri-nvidia-driver/test/node"
)

// Addresses on the node's own loopback, for two daemons at once.
const (
	firstAddress  = "127.0.0.1:9402"
	secondAddress = "127.0.0.1:9403"
)

// furnish gives a node what is optional. GPU 0 stays whole, for node.Workload.
func furnish(n *node.Node) {
	n.Kernel.AddMIG(1, 1, 0)
	n.Kernel.SteerNVML("gfx 1")
	n.Copy(node.Tools+"/roots/build/filler", "/usr/local/lib/nvidia/wine/nvngx.dll")
	n.Write("/usr/lib32/libcuda.so."+node.Version, string(elftest.Library{Machine: elffile.I386, SONAME: "libcuda.so.1"}.Bytes()))
	n.Kernel.AddDRM(0)
	n.Kernel.AddDRM(1)
	n.Mkdir("/tmp/nvidia-mps")
	n.Mkdir("/run/udev")
	n.Mknod("/dev/nvidia-caps-imex-channels/channel0", node.IMEXMajor, 0, 0o666)
	n.Mkdir("/run/nvidia-persistenced")
	n.Must(unix.Mknod("/run/nvidia-persistenced/socket", unix.S_IFSOCK|0o666, 0))
	n.Write("/usr/local/lib/nvoptix.bin", "data")
	n.Must(os.Chmod("/tmp/nvidia-mps", 0o777))
}

type daemon struct {
	*node.Process
	address string
}

// start runs a checkout's plugin, and waits until it is ready.
func start(n *node.Node, c checkout, address string, flags ...string) daemon {
	n.Helper()
	d := daemon{n.Spawn(c.plugin(), append([]string{"run", "--listen", address}, flags...)...), address}
	n.Eventually(c.plugin()+" to be ready", func() bool { _, ok := d.fetch("/readyz"); return ok })
	return d
}

func (d daemon) stop(n *node.Node) {
	n.Helper()
	if code := d.Stop(syscall.SIGTERM); code != 0 {
		n.Fatalf("%s ended with %d", d.Path, code)
	}
}

func (d daemon) fetch(page string) (text string, ok bool) {
	response, err := http.Get("http://" + d.address + page)
	if err != nil {
		return "", false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err == nil && response.StatusCode == http.StatusOK
}
