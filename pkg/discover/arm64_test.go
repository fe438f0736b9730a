//go:build arm64cross

package discover

import (
	"os/exec"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/linux/elffile"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestARM64HostChoosesItsOwnFiles(t *testing.T) {
	host := openHost(t, Options{})
	host.machine = elffile.ARM64
	// The x86 files are in a directory that is searched first.
	build := exec.Command("sh", "-ec", `CC=aarch64-linux-gnu-gcc ../../test/sim/build-driver.sh $1 $0/usr/lib/aarch64-linux-gnu
		CC=x86_64-linux-gnu-gcc ../../test/sim/build-driver.sh $1 $0/usr/lib64
		mkdir $0/usr/bin $0/usr/sbin; mv $0/usr/lib64/nvidia-smi $0/usr/bin; mv $0/usr/lib/*/nvidia-smi $0/usr/sbin`, host.options.HostRoot, version)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	install, err := host.Install(version)
	Must(t, err)
	wantSources(t, install, "/usr/sbin/nvidia-smi", "/usr/lib/aarch64-linux-gnu")
	for _, library := range install.Libraries {
		if !strings.Contains(library.Source, "aarch64") {
			t.Errorf("chose %s", library.Source)
		}
	}
}
