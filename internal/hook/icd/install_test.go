package icd

import (
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"nri-nvidia-driver/internal/hook/container"
	"nri-nvidia-driver/internal/hook/ldso"
	"nri-nvidia-driver/internal/linux/elffile"
	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func open(t *testing.T, dir string, env ...string) *container.Container {
	root, err := rootfs.Open(dir)
	Must(t, err)
	t.Cleanup(root.Close)
	var spec container.Spec
	spec.Process.Env = env
	return container.New(root, elffile.Native(), spec)
}

func icd(library string) string { return `{"ICD": {"library_path": "` + library + `"}}` }

func installVulkan(t *testing.T, c *container.Container) {
	tree := fstest.MapFS{"lib64/libGLX_nvidia.so.0": {}}
	sets, err := ldso.ReadPublished(tree, c.Machine)
	Must(t, err)
	installer := Installer{Loader: ldso.New(c), Libraries: sets[0]}
	installer.Install("vulkan/icd.d/nvidia_icd.json", []byte(icd("libGLX_nvidia.so.0")))
	Must(t, c.OverLimit)
}

func TestVulkansManifestGoesWhereTheLoaderReadsItOnce(t *testing.T) {
	const name = "/vulkan/icd.d/nvidia_icd.json"
	for _, c := range []struct {
		has       Files
		env, want string
	}{
		{nil, "", "/etc" + name},
		{Files{"nix/store/": ""}, "", "/etc/xdg" + name},
		{Files{"etc" + name: icd("libother.so")}, "", "/etc/vulkan/icd.d/nri-nvidia_icd.json"},
		{Files{"usr/share" + name: icd("libGLX_nvidia.so.0")}, "VK_ADD_DRIVER_FILES=/usr/share" + name, "/usr/local/share" + name},
		{Files{"etc/passwd": "root:x:0:0::/home/me:/bin/sh\n", "home/me/.config" + name: ""}, "", "/home/me/.config" + name},
	} {
		image := New(t, c.has)
		installVulkan(t, open(t, image, c.env))
		var found []string
		Must(t, filepath.WalkDir(image, func(file string, _ fs.DirEntry, err error) error {
			if content, _ := os.ReadFile(file); string(content) == icd("libGLX_nvidia.so.0") {
				found = append(found, strings.TrimPrefix(file, image))
			}
			return err
		}))
		if !slices.Equal(found, []string{c.want}) {
			t.Errorf("%+v: got %v", c, found)
		}
	}
}

// The other vendors' files of a seeded random image stay, and one of NVIDIA's does.
func TestVulkanHasOneManifestWhateverTheImageShips(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		roots := []string{"/etc/xdg", "/etc", "/usr/local/share", "/usr/share"}
		place := func(names ...string) string { return pick(roots...) + "/vulkan/icd.d/" + pick(names...) }
		mesa := place("radeon.json")
		files := Files{mesa: icd("libvulkan_radeon.so")}
		for range random.IntN(4) {
			name := place("nvidia_icd.json", "nvidia_icd.x86_64.json", "gpu.json")
			files[name] = pick(icd("libGLX_nvidia.so.0"), icd("/gone/libGLX_nvidia.so.0"), "", "{", "-> "+place("nvidia_icd.json"))
		}
		image, named := New(t, files), place("nvidia_icd.json", "radeon.json")
		c := open(t, image)
		c.Spec.Process.Env = []string{pick("VK_ICD_FILENAMES=", "UNRELATED=") + named}
		installVulkan(t, c)

		var found []string
		for _, root := range roots {
			for _, entry := range c.Fork().List(root + "/vulkan/icd.d") {
				file := root + "/vulkan/icd.d/" + entry.Name()
				if content := string(c.Read(file, container.MaxManifestSize)); strings.Contains(content, "nvidia") {
					found = append(found, file+content)
				}
			}
		}
		mustBeNamed := strings.HasPrefix(c.Spec.Process.Env[0], "VK_") && strings.Contains(named, "nvidia")
		if len(found) != 1 || !strings.HasSuffix(found[0], icd("libGLX_nvidia.so.0")) || (mustBeNamed && !strings.HasPrefix(found[0], named)) || len(c.Read(mesa, container.MaxManifestSize)) == 0 {
			t.Fatalf("seed %d: %v with %v became %v", seed, files, c.Spec.Process.Env, found)
		}
	}
}
