// Package selinux reads and sets labels, and asks the host's kernel what its
// policy allows. Asking changes nothing, and logs no denial.
package selinux

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

const (
	selinuxfs = "/sys/fs/selinux"
	maxAnswer = 4096
	// permissiveDomain is the flag of a verdict whose denials are only logged.
	permissiveDomain = 1
)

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

// Loaded returns the host's policy.
func Loaded(host *rootfs.Root) Policy {
	switch enforce, _ := host.ReadFile(selinuxfs+"/enforce", maxAnswer); {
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
		// A file can bear the label of another policy, and then counts as having none.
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
	return p.missingFrom(verdict, access)
}

func (p Policy) missingFrom(verdict string, access Access) (denied []string, err error) {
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
			// An old policy has no rules on a later permission.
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

// number reads what the policy calls a class or one of its permissions.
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
