package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

func init() {
	if len(os.Args) != 2 || os.Args[0] != childName {
		return
	}
	var request Request
	var report Report
	err := json.Unmarshal([]byte(os.Args[1]), &request)
	if err == nil {
		err = enterDev(request.Nodes)
	}
	if err == nil {
		report, err = query(request)
	}
	if err != nil {
		report.Error = err.Error()
	}
	_ = json.NewEncoder(os.NewFile(3, "report")).Encode(report)
	os.Exit(0)
}

// enterDev gives this thread, to which init is bound, a /dev with these nodes.
func enterDev(nodes map[string]uint64) error {
	err := unix.Unshare(unix.CLONE_NEWNS)
	if errors.Is(err, unix.EPERM) {
		// An unprivileged caller makes do with the /dev that it has.
		return nil
	}
	if err == nil {
		err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	}
	if err == nil {
		// So does root in a user namespace, who can make no node.
		if err = makeDev(nodes); errors.Is(err, unix.EPERM) {
			err = unix.Unmount("/dev", 0)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot give NVML a /dev: %w", err)
	}
	return nil
}

func makeDev(nodes map[string]uint64) error {
	if err := unix.Mount("tmpfs", "/dev", "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755"); err != nil {
		return err
	}
	all := map[string]uint64{"/dev/null": unix.Mkdev(1, 3), "/dev/zero": unix.Mkdev(1, 5), "/dev/urandom": unix.Mkdev(1, 9)}
	maps.Copy(all, nodes)
	for node, number := range all {
		if err := errors.Join(os.MkdirAll(path.Dir(node), 0o755), unix.Mknod(node, unix.S_IFCHR|0o666, int(number))); err != nil {
			return err
		}
	}
	return nil
}
