package publish

import (
	"path"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/linux/selinux"
)

// ownUse is what we go on to do with what we have labelled.
var ownUse = []selinux.Access{
	{Class: "dir", Permissions: []string{"search", "open", "read", "write", "create", "add_name", "remove_name", "rmdir", "mounton"}},
	{Class: "file", Permissions: []string{"open", "read", "write", "create", "rename", "unlink", "lock", "mounton"}},
	{Class: "lnk_file", Permissions: []string{"read", "create", "unlink"}},
	{Class: "sock_file", Permissions: []string{"write", "create", "unlink"}},
}

// chooseLabel returns the SELinux label for our own file systems. There is none if
// the policy lacks it, or keeps it for the runtime so that it would lock us out.
func chooseLabel(host *rootfs.Root) selinux.Label {
	policy := selinux.Loaded(host)
	if policy.Mode == selinux.Off {
		return ""
	}
	label, labelErr := policy.Resolve(selinux.Shared)
	self, selfErr := selinux.Self()
	if labelErr != nil || selfErr != nil {
		return ""
	}
	for _, access := range ownUse {
		if denied, err := policy.Denied(self, label, access); err != nil || len(denied) > 0 {
			return ""
		}
	}
	return label
}

// labelAll labels the state directory and each generation, whichever release made
// them. A refusal stops nothing: the policy may allow them as they are, and doctor tells.
func (s *State) labelAll() {
	if s.label = chooseLabel(s.host); s.label == "" {
		return
	}
	generations, _ := s.Generations()
	for _, dir := range append(generations, s.dir) {
		if label, err := selinux.LabelOf(s.host, dir); err == nil && label != s.label {
			_ = s.labelMount(dir)
		}
	}
}

// labelMount works on a writable copy of one tmpfs without the mounts on it, so
// the host's files, which a generation binds, are out of its reach.
func (s *State) labelMount(dir string) error {
	mount, err := s.host.Sub(dir)
	if err != nil {
		return err
	}
	defer mount.Close()
	if ours, err := isOurMount(mount, "/"); !ours {
		return err
	}
	fd, err := unix.OpenTree(mount.FD(), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return err
	}
	bare := rootfs.FromFD(fd)
	defer bare.Close()
	attributes := unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return err
	}
	return labelTree(bare, "/", s.label)
}

// labelTree labels a directory after its contents, so the top's label says that all is done.
func labelTree(root *rootfs.Root, dir string, label selinux.Label) error {
	entries, err := root.ReadDir(dir, maxStateEntries)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		apply := selinux.SetLabel
		if entry.IsDir() {
			apply = labelTree
		}
		if err := apply(root, path.Join(dir, entry.Name()), label); err != nil {
			return err
		}
	}
	return selinux.SetLabel(root, dir, label)
}
