package ldso

import (
	"testing"

	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/test/fixture/elftest"
	"nri-nvidia-driver/test/fixture/roottest"
)

const hostVersion = "570.133.20"

func TestCompatWinsOnlyWhenNewerAndSupported(t *testing.T) {
	for _, c := range []struct {
		version, note, hostDriver, hostCUDA string
		want                                bool
	}{
		{"590.44.01", `{"Driver": [535, 570]}`, hostVersion, "", true},
		{"590.44.01", `{"Driver": [535, 580]}`, hostVersion, "", false},
		{"570.124.06", `{"Driver": [570]}`, hostVersion, "", false},
		{"570.148.08", `{"Driver": [570]}`, hostVersion, "", true},
		{"590.44.01", `not JSON`, hostVersion, "", false},
		{"580.95.05", "", hostVersion, "", true},
		{"570.148.08", "", hostVersion, "", false},
		{"590.44.01", `{"CUDA Version": "13.1"}`, "", "12.8", true},
		{"590.44.01", `{"CUDA Version": "13.1"}`, "", "13.1", false},
		{"590.44.01", "", "", "12.8", false},
	} {
		image := roottest.New(t, roottest.Files{"compat/libcuda.so." + c.version: string(elftest.Library{SONAME: "libcuda.so.1", CompatNote: c.note}.Bytes())})
		root, err := rootfs.Open(image)
		roottest.Must(t, err)
		t.Cleanup(root.Close)
		loader := New(container.New(root, elffile.Native(), container.Spec{}))
		if got := loader.CompatWins("/compat", c.hostDriver, c.hostCUDA, false); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
