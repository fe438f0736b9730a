//go:build node

// Package talosvm tests on real Talos, which boots in QEMU from a disk that its own imager has made.
//
// Each test runs again in namespaces of its own, on a Debian root that plays the administrator's
// workstation. The registry and the control plane are there too, and no route leads out.
package talosvm

import (
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/isolate"
	"nri-nvidia-driver/test/node"
)

const (
	stageVariable = "TEST_TALOS_STAGE"
	diskVariable  = "TEST_TALOS_DISK"
	// home is the administrator's directory, with the release in it.
	home   = "/root"
	source = node.Repo + "/test/talosvm"
)

// onWorkstation runs body once this program is on one.
func onWorkstation(t *testing.T, series string, body func()) {
	if os.Getenv(stageVariable) == "inside" {
		body()
		return
	}
	node.Need(t, "talos-os-"+series, "talos-1.14", "conda", "registry", "operator", "device-plugin", "exporter")
	t.Parallel()
	node.Rerun(t, func(args []string) (string, error) {
		disk, err := os.MkdirTemp("/var/tmp", "nri-nvidia-talos-")
		if err != nil {
			return "", err
		}
		defer os.RemoveAll(disk)
		var output strings.Builder
		err = isolate.Run(&output, &output, isolate.AtTheTop, []string{stageVariable + "=init", diskVariable + "=" + disk}, args...)
		return output.String(), err
	})
}

const makeRoot = `cd "$1" && mkdir upper work root
mount -t overlay -o "lowerdir=$0/.tools/talos-debian,upperdir=upper,workdir=work" overlay root
cd root && mkdir -p repo dev/net
mount --bind -o ro "$0" repo
mount -t proc proc proc
mknod dev/net/tun c 10 200
ln -s /repo/dist /repo/deployments root/`

func init() {
	if os.Getenv(stageVariable) != "init" {
		return
	}
	check := func(err error) {
		if err != nil {
			log.Fatal("cannot make the workstation: ", err)
		}
	}
	check(isolate.Begin())
	script := exec.Command("sh", "-ec", makeRoot, node.FindRepo(), os.Getenv(diskVariable))
	script.Stderr = os.Stderr
	check(script.Run())
	check(os.Chdir(os.Getenv(diskVariable) + "/root"))
	check(unix.PivotRoot(".", "."))
	check(unix.Unmount(".", unix.MNT_DETACH))
	// No proxy or credential of the machine's comes along.
	os.Clearenv()
	check(os.Setenv(stageVariable, "inside"))
	check(os.Setenv("HOME", home))
	check(os.Setenv("PATH", "/usr/local/bin:/usr/bin:/usr/sbin"))
	check(isolate.Supervise())
}
