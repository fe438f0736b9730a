package selinux

import (
	"errors"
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
		if got, err := policy.missingFrom(verdict, access); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v, want %v", verdict, got, err, want)
		}
	}
	_, err := policy.missingFrom("0 ffffffff", access)
	WantError(t, err, "the kernel's verdict")
}

func TestQuestionIsNeverWrittenToAPlainFile(t *testing.T) {
	policy := policyOf(t, Files{selinuxfs + "/context": "untouched"})
	_, err := policy.Resolve(Shared)
	WantError(t, err, "is not the kernel's")
	if content, _ := policy.host.ReadFile(selinuxfs+"/context", maxAnswer); string(content) != "untouched" || errors.Is(err, ErrUnknownLabel) {
		t.Errorf("got %q, %v", content, err)
	}
}
