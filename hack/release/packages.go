package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"
)

// imageRoot has no shell.
func (b build) imageRoot() tree {
	return merged(b.programs.under("usr/bin"), b.glibc.under("usr/lib64"), b.notices.under("usr/share/doc/"+product),
		tree{"bin": {target: "usr/bin"}, "lib": {target: "usr/lib64"}, "lib64": {target: "usr/lib64"}})
}

func (b build) tarball() ([]byte, error) { return merged(b.programs, b.notices).under(product).tarGz() }

const (
	talosPlugin = "rootfs/usr/local/libexec/nri/plugins/90-" + product
	// containerd refuses any other program directly in its plugin directory.
	talosHook = "rootfs/usr/local/libexec/nri/plugins/" + product + ".d/" + hook
)

func (b build) talosExtension() (tree, error) {
	files, err := b.render("deployments/talos/extension", "manifest.yaml", "rootfs/etc/cri/conf.d/10-"+product+".part")
	files = merged(files, b.notices.under("rootfs/usr/local/share/doc/"+product), tree{talosPlugin: b.programs[product], talosHook: b.programs[hook]})
	for name, f := range files {
		f.label = talosLabel
		files[name] = f
	}
	return files, err
}

// talosLabel lets containerd run our programs. The rest is as in Talos's own root, since an extension's directories hide the labels there.
func talosLabel(name string) string {
	kind := "rootfs_t"
	switch {
	case name == talosPlugin || name == talosHook:
		kind = "bin_exec_t"
	case strings.HasPrefix(name, "rootfs/etc"):
		kind = "etc_t"
	case strings.HasPrefix(name, "rootfs/usr"):
		kind = "usr_t"
	}
	return "system_u:object_r:" + kind + ":s0"
}

func (b build) sysext(toolchain string) ([]byte, error) {
	files, err := b.render("deployments/flatcar/sysext", "usr/lib/extension-release.d/extension-release."+product,
		"usr/lib/systemd/system/"+product+".service", "usr/lib/systemd/system/*.d/10-"+product+".conf")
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
func (b build) render(dir string, patterns ...string) (tree, error) {
	files, err := readTree(dir, patterns...)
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
