package hook

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/ldcache"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestBadCommandLinesAreExplained(t *testing.T) {
	bundle := New(t, Files{"config.json": `{"root": {"path": "rootfs"}}`, "rootfs/": ""})
	state := fmt.Sprintf(`{"bundle": %q}`, bundle)
	for line, want := range map[string]string{
		"nri-nvidia-hook": "no subcommand", "nri-nvidia-hook typo": "unknown subcommand", "nri-nvidia-hook install": "needs --tree",
		"nri-nvidia-hook install --tree /gone": "create the container again", "nvidia-ctk hook create-symlinks --link x": "TARGET::LINK", "nvidia-cdi-hook chmod --mode 999": "octal",
	} {
		WantError(t, Run(strings.Fields(line), strings.NewReader(state), io.Discard), want)
	}
	WantError(t, Run([]string{"hook", "update-ldcache"}, strings.NewReader("{}"), io.Discard), "no OCI state")
}

// newBundle returns a bundle's root, and a function that runs a command line on it.
func newBundle(t *testing.T, files Files) (image string, run func(line string) error) {
	image = New(t, files)
	bundle := New(t, Files{"config.json": fmt.Sprintf(`{"root": {"path": %q}}`, image)})
	return image, func(line string) error {
		return Run(strings.Fields(line), strings.NewReader(fmt.Sprintf(`{"bundle": %q}`, bundle)), io.Discard)
	}
}

func TestCreateSymlinksStaysInTheRoot(t *testing.T) {
	image, run := newBundle(t, Files{"usr/lib/libcuda.so": "old", "up": "-> ../../..", "dir/file": "kept"})
	Must(t, run("nvidia-cdi-hook create-symlinks --link libcuda.so.1::/usr/lib/libcuda.so --link a::/up/b --link ../card1::/dev/dri/by-path/card"))
	wantFiles(t, image, Files{"usr/lib/libcuda.so": "-> libcuda.so.1", "b": "-> a", "dev/dri/by-path/card": "-> ../card1"})
	WantError(t, run("nvidia-cdi-hook create-symlinks --link a::/dir"), `cannot write "/dir"`, "make it a plain file")
}

func TestChmodSkipsWhatIsMissing(t *testing.T) {
	image, run := newBundle(t, Files{"dev/dri/": "", "file": ""})
	Must(t, run("nvidia-ctk hook chmod --mode 711 --path /absent --path /file/below --path /dev/dri"))
	info, err := os.Stat(image + "/dev/dri")
	Must(t, err)
	if info.Mode().Perm() != 0o711 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestUpdateLDCachePutsEnabledCompatLibrariesFirst(t *testing.T) {
	const compat = ldso.DefaultCompatDir + "/libcuda.so.590.44"
	for hostDriver, want := range map[string]string{hostVersion: compat, "595.1": "/usr/lib64/libcuda.so.1"} {
		image, run := newBundle(t, Files{compat: lib("libcuda.so.1"), "usr/lib64/libcuda.so.1": lib("libcuda.so.1")})
		Must(t, run("nvidia-cdi-hook enable-cuda-compat --host-driver-version "+hostDriver))
		Must(t, run("nvidia-cdi-hook update-ldcache --folder /usr/lib64 --folder usr/lib64/ --ldconfig-path /absent"))
		if got := winners(t, image)["libcuda.so.1"]; got != want {
			t.Errorf("on %s, libcuda is %q, want %q", hostDriver, got, want)
		}
	}
}

func TestProfileCountsOnlyDeviceNodes(t *testing.T) {
	image, run := newBundle(t, Files{"dev/nvidia0": "", "dev/nvidiactl": ""})
	Must(t, run("nvidia-cdi-hook update-application-profile"))
	wantFiles(t, image, Files{"etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf": ""})
}

func TestOptionalInstallSucceedsWithoutADriver(t *testing.T) {
	image, run := newBundle(t, nil)
	Must(t, run("nri-nvidia-hook install --tree /gone --optional"))
	if entries, _ := os.ReadDir(image); len(entries) != 0 {
		t.Errorf("the image has %v", entries)
	}
}

func TestLinkInTheDriversPlaceIsRefused(t *testing.T) {
	image, run := newBundle(t, Files{layout.ContainerDir: "-> /etc", "etc/": ""})
	WantError(t, run("nri-nvidia-hook install --tree "+New(t, published)), layout.ContainerDir, "not a directory")
	wantFiles(t, image, Files{layout.ContainerDir: "-> /etc", ldcache.Path: ""})
}

func TestUnknownSubcommandOfNvidiasHookIsSkipped(t *testing.T) {
	var stderr strings.Builder
	Must(t, Run([]string{"nvidia-cdi-hook", "--quiet", "future", "--flag"}, strings.NewReader(""), &stderr))
	if !strings.Contains(stderr.String(), `skipping unknown subcommand "future"`) {
		t.Errorf("it said %q", stderr.String())
	}
}
