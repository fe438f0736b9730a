package main

import "path/filepath"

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
	files, err := readTree(dir, names...)
	for name, f := range files {
		files[name] = file{content: f.content, executable: true}
	}
	return files, err
}
