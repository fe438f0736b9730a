package elffile

import "runtime"

// Machine is an ELF e_machine value.
type Machine uint16

// The machines that NVIDIA ships Linux libraries for.
const (
	I386  Machine = 3
	AMD64 Machine = 62
	ARM64 Machine = 183
)

// Native is the machine that this program was built for.
func Native() Machine {
	if runtime.GOARCH == "arm64" {
		return ARM64
	}
	return AMD64
}

// WithCompanion lists m, and the 32-bit machine whose programs it also runs.
func (m Machine) WithCompanion() []Machine {
	if m == AMD64 {
		return []Machine{AMD64, I386}
	}
	return []Machine{m}
}

// String returns the name that multiarch paths and musl use.
func (m Machine) String() string {
	switch m {
	case ARM64:
		return "aarch64"
	case I386:
		return "i386"
	}
	return "x86_64"
}

// Triplet returns the name of Debian's library directory for the machine.
func (m Machine) Triplet() string { return m.String() + "-linux-gnu" }

// Loader returns the path by which programs for a 64-bit machine name glibc's loader.
func (m Machine) Loader() string {
	if m == ARM64 {
		return "/lib/ld-linux-aarch64.so.1"
	}
	return "/lib64/ld-linux-x86-64.so.2"
}

// SystemLibDirs lists the directories that distributions build into the loader.
func (m Machine) SystemLibDirs() []string {
	sized := "/lib64"
	if m == I386 {
		sized = "/lib32"
	}
	return []string{"/usr/lib/" + m.Triplet(), "/lib/" + m.Triplet(), "/usr" + sized, sized, "/usr/lib", "/lib"}
}
