package discover

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/dotted"
)

// otherVersion is a directory that has NVML or nvidia-smi of another driver.
type otherVersion struct{ version, dir string }

// diagnose names the likeliest reason why a search found no whole driver.
func (s *search) diagnose() *Error {
	missing := strings.Join(s.missing(), ", ")
	for _, rejection := range s.rejected {
		if _, untrusted := errors.AsType[*untrustedError](rejection); untrusted {
			return &Error{
				Cause: fmt.Sprintf("another user could alter driver %s: %v", s.version, rejection),
				Fix:   "make it owned and writable by root only, or accept the risk with --allow-untrusted-driver",
			}
		}
	}
	if len(s.options.DriverRoots) > 0 {
		if elsewhere := s.search(s.version, knownLayouts); len(elsewhere.missing()) == 0 {
			return &Error{
				Cause: fmt.Sprintf("%s, but driver %s is under %q", s.describeRoots(missing), s.version, elsewhere.Root),
				Fix:   fmt.Sprintf("leave out --driver-root, or set it to %q", elsewhere.Root),
			}
		}
	}
	// Beside files of the loaded version, those of an older one are leftovers, and a reboot would change nothing.
	hasOurs := len(s.Libraries) > 0 || s.SMI().Name != ""
	upgraded := slices.ContainsFunc(s.otherVersions, func(other otherVersion) bool { return dotted.Compare(other.version, s.version) > 0 })
	switch {
	case len(s.otherVersions) > 0 && !s.loadable[nvmlName] && (upgraded || !hasOurs):
		return &Error{
			Cause: fmt.Sprintf("the loaded kernel module is version %s, but the driver files are %s", s.version, s.describeOtherVersions()),
			Fix:   "reboot the node to load the matching module; if they still differ, give the host a module and files of one version",
		}
	case len(s.rejected) > 0:
		return &Error{
			Cause: fmt.Sprintf("driver %s lacks %s, and %v", s.version, missing, s.rejected[0]),
			Fix:   "wait for the driver's installer to finish, or install the driver again",
		}
	case len(s.Libraries) > 0:
		return &Error{
			Cause: fmt.Sprintf("libraries of driver %s are in %q, but there is no %s", s.version, path.Dir(s.Libraries[0].Source), missing),
			Fix:   "install the driver's package that has it, or give --driver-root for both directories",
		}
	case hasOurs:
		return &Error{
			Cause: fmt.Sprintf("nvidia-smi is in %q, but there is no %s in %s", path.Dir(s.SMI().Source), missing, s.describeSearch()),
			Fix:   "install the driver's libraries, or give --driver-root for both nvidia-smi and their directory",
		}
	case len(s.options.DriverRoots) > 0:
		return &Error{
			Cause: s.describeRoots(missing),
			Fix:   "correct --driver-root, which is a path on the host, or wait for the installer or driver container that fills it",
		}
	}
	return &Error{
		Cause: fmt.Sprintf("kernel module %s is loaded, but there is no %s in %s", s.version, missing, s.describeSearch()),
		Fix:   "install the driver's user space (on Talos, the nvidia-container-toolkit extension carries it), or name its directory with --driver-root",
	}
}

func (s *search) describeOtherVersions() string {
	var texts []string
	for _, other := range s.otherVersions {
		texts = append(texts, other.version+" in "+other.dir)
	}
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), ", ")
}

func (s *search) describeRoots(missing string) string {
	var states []string
	for _, root := range s.options.DriverRoots {
		state := "holds files but no " + missing
		switch {
		case !s.root.Has(root, unix.S_IFDIR):
			state = "does not exist as a directory"
		case len(s.list(root)) == 0:
			state = "is empty"
		case s.showsOurTree(root):
			state = "is only our own published copy"
		}
		states = append(states, fmt.Sprintf("driver root %q %s", root, state))
	}
	return strings.Join(states, " and ")
}

func (s *search) describeSearch() string {
	if len(s.searched) == 0 {
		return "any known place"
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(s.searched))), ", ")
}
