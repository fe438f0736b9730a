package discover

import (
	"io"
	"slices"
	"strings"
)

// guestMarks exist only in a confidential virtual machine. A GPU's own mode shows
// only once it is initialised, but the driver allows that mode nowhere else.
var guestMarks = []string{
	"/sys/bus/platform/devices/sev-guest", "/dev/sev-guest", // AMD SEV-SNP
	"/dev/tdx_guest", // Intel TDX
}

// firstCPUSize covers the first processor in /proc/cpuinfo.
const firstCPUSize = 8 << 10

func (h *Host) confidential() bool {
	if slices.ContainsFunc(guestMarks, func(mark string) bool { _, err := h.root.Lstat(mark); return err == nil }) {
		return true
	}
	file, _, err := h.root.OpenRegular("/proc/cpuinfo")
	if err != nil {
		return false
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, firstCPUSize))
	return slices.Contains(strings.Fields(string(text)), "tdx_guest")
}
