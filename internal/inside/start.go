package inside

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs"
)

const (
	// moduleThread is started by the module as it loads, and ends with it.
	moduleThread = "nv_queue"
	// kernelThreadFlag is PF_KTHREAD, which no process can give itself.
	kernelThreadFlag = 0x00200000
	// tick is the unit of times in procfs, on every architecture that NVIDIA supports.
	tick = 10 * time.Millisecond
)

// ModuleLoaded returns when the module was loaded, or else a later moment. The kernel keeps
// no such time, and sysfs dates a directory from when somebody first looked at it.
func (h Host) ModuleLoaded() (time.Time, error) {
	dir, err := h.Root.Stat("/sys/module/nvidia")
	if err != nil {
		return time.Time{}, err
	}
	entries, err := h.Root.ReadDirUnsorted("/proc", maxProcesses)
	if err != nil {
		return time.Time{}, err
	}
	var threads time.Time
	for _, entry := range entries {
		status, err := readStat(h.Root, "/proc/"+entry.Name()+"/stat")
		if err == nil && status.kernel && status.name == moduleThread && (threads.IsZero() || status.started.Before(threads)) {
			threads = status.started
		}
	}
	if threads.IsZero() {
		return dir.Changed(), nil
	}
	return threads, nil
}

// stat is what we use of a process's stat file.
type stat struct {
	name    string
	kernel  bool
	started time.Time
}

func readStat(root *rootfs.Root, file string) (stat, error) {
	content, err := root.ReadFile(file, 4096)
	if err != nil {
		return stat{}, err
	}
	// By this clock, a step of the wall clock during the boot changes no age.
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return stat{}, err
	}
	return parseStat(string(content), time.Now().Add(-time.Duration(uptime.Nano())))
}

func parseStat(content string, boot time.Time) (stat, error) {
	const flagsField, startField = 6, 19
	// A process may put anything in its name, brackets too.
	open, end := strings.IndexByte(content, '('), strings.LastIndexByte(content, ')')
	fields := strings.Fields(content[end+1:])
	if open < 0 || end < open || len(fields) <= startField {
		return stat{}, fmt.Errorf("%.100q is no process's status", content)
	}
	flags, flagsErr := strconv.ParseUint(fields[flagsField], 10, 32)
	ticks, ticksErr := strconv.ParseUint(fields[startField], 10, 39)
	return stat{
		name: content[open+1 : end], kernel: flags&kernelThreadFlag != 0, started: boot.Add(time.Duration(ticks) * tick),
	}, errors.Join(flagsErr, ticksErr)
}
