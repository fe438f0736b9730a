package elffile

import "runtime"

// Machine is an ELF e_machine value.
type Machine uint16

// The machines that NVIDIA ships a 64-bit Linux driver for.
const (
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

// String returns the name that uname, multiarch paths and musl use.
func (m Machine) String() string {
	if m == ARM64 {
		return "aarch64"
	}
	return "x86_64"
}

// Triplet returns the name of Debian's library directory for the machine.
func (m Machine) Triplet() string { return m.String() + "-linux-gnu" }

// SystemLibDirs lists the directories that distributions build into the loader.
func (m Machine) SystemLibDirs() []string {
	return []string{"/usr/lib/" + m.Triplet(), "/lib/" + m.Triplet(), "/usr/lib64", "/lib64", "/usr/lib", "/lib"}
}
