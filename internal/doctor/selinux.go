package doctor

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/selinux"
	"nri-nvidia-driver/internal/publish"
)

// What a container does with each kind of file.
var (
	listing = selinux.Access{Class: "dir", Permissions: []string{"search", "open", "read"}}
	reading = selinux.Access{Class: "file", Permissions: []string{"getattr", "open", "read"}}
	loading = selinux.Access{Class: "file", Permissions: []string{"getattr", "open", "read", "map", "execute"}}
	running = selinux.Access{Class: "file", Permissions: []string{"getattr", "open", "read", "map", "execute", "execute_no_trans"}}
)

// use is a container's need of one file.
type use struct {
	// path bears the label. source is where the host keeps the file, and is empty for one of our own.
	path, source string
	access       selinux.Access
}

type denial struct {
	use
	label       selinux.Label
	permissions []string
}

func (e *exam) checkSELinux() {
	policy := selinux.Loaded(e.root)
	if policy.Mode == selinux.Off {
		e.pass("selinux", "not enforcing")
		return
	}
	if e.system.confinesPods {
		e.checkPodsAccess()
		return
	}
	if e.runtime.SELinuxOff {
		e.pass("selinux", fmt.Sprintf("%s, but the runtime does not confine containers with it", policy.Mode))
		return
	}
	container := policy.Container()
	denials, err := e.findDenials(policy, container)
	switch {
	case err != nil && policy.Mode == selinux.Permissive:
		e.pass("selinux", fmt.Sprintf("not enforcing; if it were, it might deny containers the driver (%v)", err))
	case errors.Is(err, selinux.ErrUnknownLabel):
		e.warn("selinux", fmt.Sprintf("SELinux is enforcing, and is expected to deny containers the driver: %v", err), e.system.relaxSELinux)
	case err != nil:
		e.warn("selinux", fmt.Sprintf("SELinux is enforcing, and cannot be asked whether containers may use the driver: %v", err),
			"run doctor as root, with the host's /sys/fs/selinux writable; if containers are denied, "+e.system.relaxSELinux)
	case len(denials) > 0:
		e.checks = append(e.checks, e.system.judgeDenials(policy.Mode, container, denials)...)
	case e.outcome.Install == nil:
		e.pass("selinux", fmt.Sprintf("%s, and there is no driver whose labels to check", policy.Mode))
	default:
		e.pass("selinux", fmt.Sprintf("%s, and %s may use the driver's files", policy.Mode, container.Type()))
	}
}

func (e *exam) findDenials(policy selinux.Policy, container selinux.Label) (denials []denial, err error) {
	// A policy that lacks either is of another family, and no label of ours helps.
	for _, label := range []selinux.Label{selinux.Shared, container} {
		if _, err := policy.Resolve(label); err != nil {
			return nil, err
		}
	}
	for _, use := range e.uses() {
		label, err := selinux.LabelOf(e.root, use.path)
		if err != nil {
			return nil, err
		}
		permissions, err := policy.Denied(container, label, use.access)
		if err != nil {
			return nil, err
		}
		if len(permissions) > 0 {
			denials = append(denials, denial{use, label, permissions})
		}
	}
	return denials, nil
}

// uses lists the files that are bound into the published tree, or will be. Its own files have the label of its top.
func (e *exam) uses() (uses []use) {
	g := e.outcome.Generation
	if g != nil {
		uses = append(uses, use{path: g.Tree(), access: listing})
	} else if e.outcome.Install == nil {
		return nil
	}
	files := publish.Contents(e.outcome.Install)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		need := use{files[name].Source, files[name].Source, reading}
		if path.Dir(name) == path.Join("usr", layout.Bin) {
			need.access = running
		} else if strings.Contains(path.Base(name), ".so") {
			need.access = loading
		}
		if g == nil && files[name].Content == nil {
			uses = append(uses, need)
		} else if g != nil && g.Binds[name].Inode != 0 {
			// The host's file may have been replaced since.
			uses = append(uses, use{path.Join(g.Dir, name), need.source, need.access})
		}
	}
	return uses
}

// judgeDenials has one check for our own files and one for the host's, as their fixes differ.
func (s system) judgeDenials(mode selinux.Mode, container selinux.Label, denials []denial) (checks []Check) {
	report := func(group []denial, file, fix string) {
		status, verb := Fail, "denies"
		if mode == selinux.Permissive {
			// Flatcar ships so, and nothing is amiss there.
			status, verb, fix = OK, "would deny", ""
		}
		detail := fmt.Sprintf("SELinux is %s, and %s %s { %s } on %q, which is labelled %s",
			mode, verb, container.Type(), strings.Join(group[0].permissions, " "), file, group[0].label)
		if len(group) > 1 {
			detail += fmt.Sprintf(", and the use of %d more", len(group)-1)
		}
		checks = append(checks, Check{"selinux", status, detail, fix})
	}
	var ours, hosts []denial
	var sources []string
	for _, d := range denials {
		if d.source == "" {
			ours = append(ours, d)
		} else {
			hosts, sources = append(hosts, d), append(sources, shellWord(d.source))
		}
	}
	if len(ours) > 0 {
		report(ours, ours[0].path, fmt.Sprintf(
			"start nri-nvidia-driver privileged or unconfined, so that it may label its files %s; failing that, %s",
			selinux.Shared.Type(), s.relaxSELinux))
	}
	if len(hosts) > 0 {
		// By name, as the host's other libraries may share their directory.
		report(hosts, hosts[0].source, fmt.Sprintf(
			"run this on the host, and again after each install of the driver or relabelling of the host:\nchcon %s %s",
			selinux.Shared, strings.Join(sources, " ")))
	}
	return checks
}

var plainWord = regexp.MustCompile(`^[\w/.+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
