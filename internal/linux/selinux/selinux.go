// Package selinux reads and sets labels, and asks the host's kernel what its
// policy allows. Asking changes nothing, and logs no denial.
package selinux

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	selinuxfs     = "/sys/fs/selinux"
	attribute     = "security.selinux"
	maxAnswer     = 4096
	maxConfigSize = 64 << 10
	// permissiveDomain is the flag of a verdict whose denials are only logged.
	permissiveDomain = 1
)

// Label is a security context: user, role, type and level.
type Label string

// Shared is for files that every container may read and run, and none may change.
const Shared Label = "system_u:object_r:container_ro_file_t:s0"

func (l Label) Type() string {
	if parts := strings.Split(string(l), ":"); len(parts) > 2 {
		return parts[2]
	}
	return string(l)
}

func parseLabel(raw string) Label { return Label(strings.TrimRight(raw, "\x00\n")) }

// Mode is what the kernel does with a denial.
type Mode string

// Off includes a kernel that has SELinux and no policy.
const (
	Off        Mode = "off"
	Permissive Mode = "permissive"
	Enforcing  Mode = "enforcing"
)

// ErrUnknownLabel marks a label that is not valid in the loaded policy.
var ErrUnknownLabel = errors.New("the policy has no label")

// Policy is the one that is loaded on a host.
type Policy struct {
	Mode Mode
	host *rootfs.Root
}

// Access is some permissions on one class of object, in the policy's words.
type Access struct {
	Class       string
	Permissions []string
}

func Loaded(host *rootfs.Root) Policy {
	enforce, _ := host.ReadFile(selinuxfs+"/enforce", maxAnswer)
	switch {
	case strings.TrimSpace(string(enforce)) == "1":
		return Policy{Enforcing, host}
	case enforce != nil && host.Has(selinuxfs+"/class/file", unix.S_IFDIR):
		return Policy{Permissive, host}
	}
	return Policy{Off, host}
}

// Resolve returns a label as files show it, which differs if its type is an alias.
func (p Policy) Resolve(label Label) (Label, error) {
	answer, err := p.ask("context", string(label))
	if errors.Is(err, unix.EINVAL) {
		return "", fmt.Errorf("%w %s", ErrUnknownLabel, label)
	}
	return parseLabel(answer), err
}

// Denied returns the permissions that enforcing would refuse a process on an object.
func (p Policy) Denied(process, object Label, access Access) ([]string, error) {
	class, err := p.number(access.Class, "index")
	if err != nil {
		return nil, err
	}
	if _, err := p.Resolve(object); errors.Is(err, ErrUnknownLabel) {
		// A file with a label of another policy counts as unlabeled.
		none, err := p.host.ReadFile(selinuxfs+"/initial_contexts/unlabeled", maxAnswer)
		if err != nil {
			return nil, err
		}
		object = parseLabel(string(none))
	}
	verdict, err := p.ask("access", fmt.Sprintf("%s %s %d", process, object, class))
	if err != nil {
		return nil, err
	}
	return p.deniedBy(verdict, access)
}

func (p Policy) deniedBy(verdict string, access Access) (denied []string, err error) {
	var allowed, unused, flags uint32
	if _, err := fmt.Sscanf(verdict, "%x %x %x %x %d %x", &allowed, &unused, &unused, &unused, &unused, &flags); err != nil {
		return nil, fmt.Errorf("the kernel's verdict %q: %w", verdict, err)
	}
	if flags&permissiveDomain != 0 {
		return nil, nil
	}
	for _, permission := range access.Permissions {
		position, err := p.number(access.Class, "perms/"+permission)
		if errors.Is(err, fs.ErrNotExist) {
			// The policy is older than this permission, so it has no rule on it.
			continue
		}
		if err != nil {
			return nil, err
		}
		if allowed&(1<<(position-1)) == 0 {
			denied = append(denied, permission)
		}
	}
	return denied, nil
}

// number reads the policy's index of a class or of one of its permissions.
func (p Policy) number(class, file string) (uint64, error) {
	content, err := p.host.ReadFile(path.Join(selinuxfs, "class", class, file), maxAnswer)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(content)), 10, 16)
}

// ask writes a question to a file of selinuxfs, and reads the answer from the same descriptor.
func (p Policy) ask(name, question string) (answer string, err error) {
	file := path.Join(selinuxfs, name)
	err = p.host.WithHandle(file, func(handle int) error {
		var stat unix.Statfs_t
		if err := unix.Fstatfs(handle, &stat); err != nil || uint32(stat.Type) != unix.SELINUX_MAGIC {
			return fmt.Errorf("%s is not the kernel's", file)
		}
		fd, err := unix.Open(rootfs.ProcPath(handle), unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return &fs.PathError{Op: "open", Path: file, Err: err}
		}
		defer unix.Close(fd)
		var buffer [maxAnswer]byte
		n, err := unix.Write(fd, []byte(question))
		if err == nil {
			n, err = unix.Read(fd, buffer[:])
		}
		if err != nil {
			return &fs.PathError{Op: "ask", Path: file, Err: err}
		}
		answer = string(buffer[:n])
		return nil
	})
	return answer, err
}

// Self returns this process's label.
func Self() (Label, error) {
	raw, err := os.ReadFile("/proc/self/attr/current")
	return parseLabel(string(raw)), err
}

// Container returns the label that runtimes give an unprivileged container, without the categories of its pod.
func (p Policy) Container() Label {
	name := cmp.Or(p.setting("/etc/selinux/config", "SELINUXTYPE"), "targeted")
	return cmp.Or(
		Label(p.setting("/usr/share/containers/selinux/contexts", "process")),
		Label(p.setting(path.Join("/etc/selinux", name, "contexts/lxc_contexts"), "process")),
		"system_u:system_r:container_t:s0")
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
