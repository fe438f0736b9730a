package nvmlprobe

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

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
		err = enterHostDev(request)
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

// enterHostDev gives this thread, to which init is bound, the host's /dev.
func enterHostDev(request Request) error {
	if request.Dev == "/dev" && !request.ReadOnly {
		return nil
	}
	err := unix.Unshare(unix.CLONE_NEWNS)
	if errors.Is(err, unix.EPERM) {
		// An unprivileged caller makes do with the /dev that it has.
		return nil
	}
	if err == nil {
		err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	}
	if err == nil {
		err = unix.Mount(request.Dev, "/dev", "", unix.MS_BIND, "")
	}
	if err == nil && request.ReadOnly {
		err = unix.MountSetattr(unix.AT_FDCWD, "/dev", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil {
		return fmt.Errorf("cannot give NVML the host's /dev: %w", err)
	}
	return nil
}
