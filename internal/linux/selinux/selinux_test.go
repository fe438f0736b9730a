package selinux

import (
	"errors"
	"io/fs"
	"slices"
	"testing"

	"nri-nvidia-driver/internal/linux/rootfs"
	. "nri-nvidia-driver/test/fixture/roottest"
)

var fileClass = Files{
	selinuxfs + "/class/file/index": "6", selinuxfs + "/class/file/perms/read": "2",
	selinuxfs + "/class/file/perms/execute": "15", selinuxfs + "/class/file/perms/open": "32",
}

func policyOf(t *testing.T, trees ...Files) Policy {
	host, err := rootfs.Open(New(t, trees...))
	Must(t, err)
	t.Cleanup(host.Close)
	return Loaded(host)
}

func TestKernelWithNoPolicyIsOff(t *testing.T) {
	for _, c := range []struct {
		trees []Files
		want  Mode
	}{
		{nil, Off},
		{[]Files{{selinuxfs + "/enforce": "0", selinuxfs + "/class/": ""}}, Off},
		{[]Files{{selinuxfs + "/enforce": "0"}, fileClass}, Permissive},
		{[]Files{{selinuxfs + "/enforce": "1"}, fileClass}, Enforcing},
	} {
		if got := policyOf(t, c.trees...).Mode; got != c.want {
			t.Errorf("%v: got %s, want %s", c.trees, got, c.want)
		}
	}
}

func TestContainersLabelComesFromWhereRuntimesReadIt(t *testing.T) {
	policy := Files{
		"etc/selinux/config":                     "# SELINUXTYPE=other\nSELINUXTYPE=mine\n",
		"etc/selinux/mine/contexts/lxc_contexts": "kvm_process = \"u:r:kvm_t:s0\"\nprocess = \"u:r:policy_t:s0\"\n",
	}
	for want, trees := range map[string][]Files{
		"container_t": nil,
		"policy_t":    {policy},
		"package_t":   {policy, {"usr/share/containers/selinux/contexts": `process="u:r:package_t:s0"`}},
	} {
		if got := policyOf(t, trees...).Container(); got.Type() != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestVerdictIsReadByThePolicysOwnNumbers(t *testing.T) {
	policy := policyOf(t, fileClass)
	access := Access{"file", []string{"open", "read", "map", "execute"}}
	for verdict, want := range map[string][]string{
		"80004002 ffffffff 0 ffffffff 1 0": nil,
		"80000002 ffffffff 0 ffffffff 1 0": {"execute"},
		"7fffbffd ffffffff 0 ffffffff 9 0": {"open", "read", "execute"},
		"0 ffffffff 0 ffffffff 1 1":        nil,
	} {
		if got, err := policy.deniedBy(verdict, access); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v, want %v", verdict, got, err, want)
		}
	}
	_, err := policy.deniedBy("0 ffffffff", access)
	WantError(t, err, "the kernel's verdict")
	damaged := policyOf(t, Files{selinuxfs + "/class/file/perms/open": "none"})
	_, err = damaged.deniedBy("0 ffffffff 0 ffffffff 1 0", access)
	WantError(t, err, "invalid syntax")
}

func TestQuestionIsNeverWrittenToAPlainFile(t *testing.T) {
	policy := policyOf(t, Files{selinuxfs + "/context": "untouched"})
	_, err := policy.Resolve(Shared)
	WantError(t, err, "is not the kernel's")
	if content, _ := policy.host.ReadFile(selinuxfs+"/context", maxAnswer); string(content) != "untouched" || errors.Is(err, ErrUnknownLabel) {
		t.Errorf("got %q, %v", content, err)
	}
}

func TestDeniedFailsWithoutTheKernelsAnswer(t *testing.T) {
	policy := policyOf(t, fileClass, Files{selinuxfs + "/access": "", selinuxfs + "/context": ""})
	if _, err := policy.Denied(Shared, Shared, Access{Class: "unknown"}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an unknown class: got %v", err)
	}
	_, err := policy.Denied(Shared, Shared, Access{"file", []string{"read"}})
	WantError(t, err, "access is not the kernel's")
}

func TestLabelOfAMissingFileIsAnError(t *testing.T) {
	root := policyOf(t).host
	if label, err := LabelOf(root, "/absent"); label != "" || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %q, %v", label, err)
	}
	if err := SetLabel(root, "/absent", Shared); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestLinkIsLabelledAndNotItsTarget(t *testing.T) {
	root := policyOf(t, Files{"file": "", "link": "-> file"}).host
	before, _ := LabelOf(root, "/file")
	if err := SetLabel(root, "/link", Shared); err != nil {
		t.Skipf("cannot set labels here: %v", err)
	}
	if got, err := LabelOf(root, "/link"); got != Shared {
		t.Errorf("the link has %q, %v", got, err)
	}
	if got, _ := LabelOf(root, "/file"); got != before {
		t.Errorf("the target has %q", got)
	}
}

func TestTypeOfAKernelLabel(t *testing.T) {
	for raw, want := range map[string]string{"u:r:spc_t:s0:c1,c2\x00": "spc_t", "u:r:init_t\n": "init_t", "kernel\x00": "kernel"} {
		if got := parseLabel(raw).Type(); got != want {
			t.Errorf("%q: got %q", raw, got)
		}
	}
}
