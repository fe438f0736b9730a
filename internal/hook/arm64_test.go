//go:build arm64cross

package hook

import (
	"os/exec"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/elffile"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestARM64LoaderReadsOurCache(t *testing.T) {
	image := New(t, Files{"etc/ld.so.conf": "/opt/lib\n", "opt/lib/": "", "lib/": ""})
	usr := image + layout.ContainerDir
	// glibc is where only the cache can lead the loader.
	build := exec.Command("sh", "-ec", `CC=aarch64-linux-gnu-gcc ../../test/sim/build-driver.sh 570.133.20 $1/lib64
		cd /usr/aarch64-linux-gnu/lib; cp libc.so.6 libdl.so.2 $0/opt/lib; cp ld-linux-aarch64.so.1 $0/lib`, image, usr)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	smi := func() string {
		output, _ := exec.Command("qemu-aarch64", "-L", image, usr+"/lib64/nvidia-smi").CombinedOutput()
		return string(output)
	}
	if output := smi(); !strings.Contains(output, "libdl.so.2: cannot open") {
		t.Fatalf("without a cache: %s", output)
	}
	Must(t, openImage(t, image, elffile.ARM64).install(usr, ""))
	// It has loaded NVML if it gets as far as the driver.
	if output := smi(); !strings.Contains(output, "could not reach the driver") && !strings.Contains(output, "Simulated NVIDIA driver") {
		t.Errorf("with our cache: %s", output)
	}
}
