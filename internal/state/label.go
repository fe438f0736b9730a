package state

import "nri-nvidia-driver/internal/linux/selinux"

// ownUse is what we go on to do with what we have labelled.
var ownUse = []selinux.Access{
	{Class: "dir", Permissions: []string{"search", "open", "read", "write", "create", "add_name", "remove_name", "rmdir", "mounton"}},
	{Class: "file", Permissions: []string{"open", "read", "write", "create", "rename", "unlink", "lock", "mounton"}},
	{Class: "lnk_file", Permissions: []string{"read", "create", "unlink"}},
	{Class: "sock_file", Permissions: []string{"write", "create", "unlink"}},
}

// label gives the directory the SELinux label that containers may read, which new files in it inherit.
// There is none if the policy lacks it, or keeps it for the runtime so that it would lock us out.
func (s *State) label() {
	policy := selinux.Loaded(s.Host)
	if policy.Mode == selinux.Off {
		return
	}
	label, labelErr := policy.Resolve(selinux.Shared)
	self, selfErr := selinux.Self()
	if labelErr != nil || selfErr != nil {
		return
	}
	for _, access := range ownUse {
		if denied, err := policy.Denied(self, label, access); err != nil || len(denied) > 0 {
			return
		}
	}
	s.Label = label
	// To set it again would count as a change of the directory.
	if has, _ := selinux.LabelOf(s.Root, "/"); has != label {
		_ = selinux.SetLabel(s.Root, "/", label)
	}
}
