package selinux

import (
	"cmp"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// Label is a security context: user, role, type and level.
type Label string

const (
	// Shared is for files that every container may read and run, and none may change.
	Shared Label = "system_u:object_r:container_ro_file_t:s0"

	usualContainer Label = "system_u:system_r:container_t:s0"
	attribute            = "security.selinux"
	maxConfigSize        = 64 << 10
)

// Type returns the part that most rules are about.
func (l Label) Type() string {
	if parts := strings.Split(string(l), ":"); len(parts) > 2 {
		return parts[2]
	}
	return string(l)
}

func parseLabel(raw string) Label { return Label(strings.TrimRight(raw, "\x00\n")) }

// Self returns this process's label.
func Self() (Label, error) {
	raw, err := os.ReadFile("/proc/self/attr/current")
	return parseLabel(string(raw)), err
}

// Container returns the label that runtimes give an unprivileged container, less the categories of its pod.
func (p Policy) Container() Label {
	name := cmp.Or(p.setting("/etc/selinux/config", "SELINUXTYPE"), "targeted")
	return cmp.Or(
		Label(p.setting("/usr/share/containers/selinux/contexts", "process")),
		Label(p.setting(path.Join("/etc/selinux", name, "contexts/lxc_contexts"), "process")),
		usualContainer)
}

func (p Policy) setting(file, key string) string {
	content, _ := p.host.ReadFile(file, maxConfigSize)
	for line := range strings.Lines(string(content)) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			return strings.Trim(value, "\" \t\r\n")
		}
	}
	return ""
}

// LabelOf returns the label of a file, or of a link itself.
func LabelOf(root *rootfs.Root, file string) (label Label, err error) {
	err = root.InParent("read the label of", file, func(dir int, name string) error {
		var buffer [maxAnswer]byte
		n, err := unix.Lgetxattr(rootfs.ProcPath(dir)+"/"+name, attribute, buffer[:])
		label = parseLabel(string(buffer[:max(n, 0)]))
		return err
	})
	return label, err
}

// SetLabel labels a file, or a link itself. What is made in a directory later inherits its type.
func SetLabel(root *rootfs.Root, file string, label Label) error {
	return root.InParent("label", file, func(dir int, name string) error {
		return unix.Lsetxattr(rootfs.ProcPath(dir)+"/"+name, attribute, []byte(label+"\x00"), 0)
	})
}
