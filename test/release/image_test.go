//go:build node

package release

import (
	"encoding/json"
	"runtime"
	"slices"
	"testing"

	v1 "github.com/opencontainers/image-spec/specs-go/v1"
)

type image struct {
	root   string
	config v1.ImageConfig
}

func decode[T v1.Index | v1.Manifest | v1.Image | billOfMaterials](m machine, file string) (value T) {
	m.Helper()
	m.Must(json.Unmarshal([]byte(m.Read(file)), &value))
	return value
}

func blob(layout string, descriptor v1.Descriptor) string {
	return layout + "/blobs/sha256/" + descriptor.Digest.Encoded()
}

// image unpacks one architecture's from an archive.
func (m machine) image(archive, arch string) image {
	m.Helper()
	layout := m.unpack(archive)
	descriptor := decode[v1.Index](m, layout+"/index.json").Manifests[0]
	if descriptor.MediaType == v1.MediaTypeImageIndex {
		all := decode[v1.Index](m, blob(layout, descriptor)).Manifests
		descriptor = all[slices.IndexFunc(all, func(d v1.Descriptor) bool { return d.Platform.Architecture == arch })]
	}
	manifest := decode[v1.Manifest](m, blob(layout, descriptor))
	config := decode[v1.Image](m, blob(layout, manifest.Config))
	if config.Architecture != arch || len(manifest.Layers) != 1 {
		m.Fatalf("the image for %s is for %s, and has %d layers", arch, config.Architecture, len(manifest.Layers))
	}
	return image{m.unpack(blob(layout, manifest.Layers[0])), config.Config}
}

// helm test runs nvidia-smi in our image.
func TestNVIDIAsLibrariesAndProgramLoadOnTheImagesGlibc(t *testing.T) {
	test(t, func(m machine) {
		root := m.image(dist+"nri-nvidia-driver.tar", runtime.GOARCH).root
		m.shell(`cp "$REPO"/.tools/debian/usr/lib/"$(uname -m)"-linux-gnu/nvidia/current/libnvidia-ml.so.*.* "$1/nvml"
			cp "$REPO"/.tools/debian/usr/lib/"$(uname -m)"-linux-gnu/nvidia/current/libcuda.so.*.* "$1/cuda"
			cp "$REPO"/.tools/debian/usr/lib/nvidia/current/nvidia-smi "$1/smi"
			cd "$1"
			for library in /nvml /cuda /smi; do LD_BIND_NOW=1 chroot . lib64/ld-linux* --list $library; done`, root).
			OK("libpthread.so.0 => /lib64", "librt.so.1 => /lib64").Lacks("not found")
	}, "debian")
}

// The first stage needs images from the internet, so its last command is run here, on what its make release has left.
func TestBuildahMakesTheSameImageFromTheDockerfile(t *testing.T) {
	test(t, func(m machine) {
		m.shell(`mkdir stage context
			(cd "$REPO"; grep -qx 'RUN make release' Dockerfile
				TARGETARCH=arm64 sh -ec "$(sed -n "/TARGETARCH/{s|^RUN ||; s| /image| $OLDPWD/stage/image|gp}" Dockerfile)")
			sed -n '/^FROM scratch/,$p' "$REPO/Dockerfile" >context/Dockerfile
			echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
			# No step uses a network, but buildah looks for this helper all the same.
			touch netavark; chmod +x netavark; export CONTAINERS_HELPER_BINARY_DIR="$PWD"
			mount -t tmpfs none /run; mount -t tmpfs none /var/lib; mount -t tmpfs none /var/tmp
			buildah --storage-driver vfs build --signature-policy policy.json --isolation chroot --network host --platform linux/arm64 \
				--build-context build=stage --tag oci-archive:"$PWD/built.tar" context`).OK()
		built, released := m.image(m.dir+"/built.tar", "arm64"), m.image(dist+"nri-nvidia-driver.tar", "arm64")
		m.Command("diff", "--recursive", "--no-dereference", built.root, released.root).OK()
		if !slices.Equal(built.config.Entrypoint, released.config.Entrypoint) || !slices.Equal(built.config.Env, released.config.Env) {
			t.Errorf("it has %+v, and the release %+v", built.config, released.config)
		}
	}, "conda")
}
