package presence

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/linux/rootfs"
)

// tick is the unit of times in procfs, on every architecture that NVIDIA supports.
const tick = 10 * time.Millisecond

func startTime(process *rootfs.Root) (time.Time, error) {
	content, err := process.ReadFile("stat", 4096)
	if err != nil {
		return time.Time{}, err
	}
	// By this clock, a step of the wall clock during the boot changes no age.
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return time.Time{}, err
	}
	sinceBoot, err := parseStart(string(content))
	return time.Now().Add(sinceBoot - time.Duration(uptime.Nano())), err
}

func parseStart(stat string) (sinceBoot time.Duration, err error) {
	const startField = 19
	// A process may put anything in its name, brackets too.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return 0, fmt.Errorf("%.100q is no process's status", stat)
	}
	ticks, err := strconv.ParseUint(fields[startField], 10, 39)
	return time.Duration(ticks) * tick, err
}
