package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"text/template"
)

// arch has the names that differ between architectures.
type arch struct{ Go, Systemd, triplet, loader string }

var arches = []arch{
	{"amd64", "x86-64", "x86_64-conda-linux-gnu", "ld-linux-x86-64.so.2"},
	{"arm64", "arm64", "aarch64-conda-linux-gnu", "ld-linux-aarch64.so.1"},
}

// glibcParts are those that our program and NVIDIA's libraries are linked against.
var glibcParts = []string{"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "libresolv.so.2", "librt.so.1"}

// build is what one architecture's packages are made of.
type build struct {
	Version string
	Arch    arch

	programs, glibc tree
	// notices are the licences and the SBOM.
	notices tree
}

func (a arch) sysroot(toolchain string) string { return filepath.Join(toolchain, a.triplet, "sysroot") }

func readBuild(version string, a arch, programsDir, toolchain string) (b build, err error) {
	b = build{Version: version, Arch: a}
	if b.programs, err = readExecutables(filepath.Join(programsDir, a.Go), product, hook); err != nil {
		return b, err
	}
	b.glibc, err = readExecutables(filepath.Join(a.sysroot(toolchain), "lib64"), append([]string{a.loader}, glibcParts...)...)
	return b, err
}

func readExecutables(dir string, names ...string) (tree, error) {
	files := tree{}
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		files[name] = file{content: content, executable: true}
	}
	return files, nil
}

// imageRoot has no shell.
func (b build) imageRoot() tree {
	return merged(b.programs.under("usr/bin"), b.glibc.under("usr/lib64"), b.notices.under("usr/share/doc/"+product),
		tree{"bin": {target: "usr/bin"}, "lib": {target: "usr/lib64"}, "lib64": {target: "usr/lib64"}})
}

func (b build) tarball() ([]byte, error) { return merged(b.programs, b.notices).under(product).tarGz() }

func (b build) talosExtension() (tree, error) {
	const plugins = "rootfs/usr/local/libexec/nri/plugins"
	files, err := b.render("deployments/talos/extension")
	return merged(files, b.notices.under("rootfs/usr/local/share/doc/"+product), tree{
		plugins + "/90-" + product: b.programs[product],
		// containerd refuses any other program directly in its plugin directory.
		plugins + "/" + product + ".d/" + hook: b.programs[hook],
	}), err
}

func (b build) sysext(toolchain string) ([]byte, error) {
	files, err := b.render("deployments/flatcar/sysext")
	if err != nil {
		return nil, err
	}
	content, err := merged(files, b.programs.under("usr/bin"), b.notices.under("usr/share/doc/"+product)).tar()
	if err != nil {
		return nil, err
	}
	image, err := os.CreateTemp("", "sysext")
	if err != nil {
		return nil, err
	}
	defer os.Remove(image.Name())
	defer image.Close()
	command := exec.Command(filepath.Join(toolchain, "bin/mksquashfs"), "-", image.Name(), "-tar", "-noappend", "-quiet", "-no-progress",
		"-mkfs-time", "0", "-root-time", "0", "-root-mode", "755", "-all-root", "-no-xattrs")
	// SOURCE_DATE_EPOCH would conflict with the times above.
	command.Env, command.Stdin, command.Stderr = []string{}, bytes.NewReader(content), os.Stderr
	if err := command.Run(); err != nil {
		return nil, fmt.Errorf("mksquashfs: %w", err)
	}
	return os.ReadFile(image.Name())
}

// render reads a directory of templates.
func (b build) render(dir string) (tree, error) {
	files, err := readTree(dir)
	if err != nil {
		return nil, err
	}
	for name, f := range files {
		var text bytes.Buffer
		parsed, err := template.New(name).Parse(string(f.content))
		if err == nil {
			err = parsed.Execute(&text, b)
		}
		if err != nil {
			return nil, err
		}
		files[name] = file{content: text.Bytes()}
	}
	return files, nil
}
