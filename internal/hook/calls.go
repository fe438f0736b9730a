package hook

// The subcommands that change nothing in the container, and leave the work to the daemon.

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/hook/cdihook"
	"nri-nvidia-driver/internal/hook/container"
)

// maxValueLength is far more than any number of MiB needs.
const maxValueLength = 100

// limitMemory is apply-cuda-memory-limits, a createRuntime hook. A cap that cannot be passed on fails the container.
func limitMemory(args []string, stdin io.Reader) error {
	flags := flag.NewFlagSet(hookcall.MemoryCommand, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	stateFile, gpus := flags.String("container-spec", "", ""), repeated(flags, "gpu-id")
	flags.String("driver-root", "", "") // the daemon knows the driver
	ceiling := flags.Uint64(hookcall.CeilingFlag, 0, "")
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%s: %w", hookcall.MemoryCommand, err)
	}
	state, err := container.ReadState(*stateFile, stdin)
	if err != nil {
		return err
	}
	spec, err := state.ReadSpec()
	if err != nil && *ceiling == 0 {
		// Most containers that have this hook set no limit, and must not fail for it.
		reportShortfall(state.ID, hookcall.NotEnforced+"its spec cannot be read: "+err.Error())
		return nil
	}
	value := func(variable string) string {
		text := strings.TrimSpace(spec.Getenv(variable))
		text = text[:min(len(text), maxValueLength)]
		// The daemon refuses what is no number.
		asked, err := strconv.ParseUint(text, 10, 64)
		if *ceiling > 0 && (err == nil && asked > *ceiling || text == "" && variable == hookcall.LimitVariable) {
			return strconv.FormatUint(*ceiling, 10)
		}
		return text
	}
	memory := hookcall.Memory{Limit: value(hookcall.LimitVariable), Request: value(hookcall.RequestVariable)}
	if memory.Limit == "" && memory.Request == "" {
		return nil
	}
	if len(*gpus) == 0 {
		return errors.New(hookcall.MemoryCommand + " needs --gpu-id")
	}
	for _, list := range *gpus {
		memory.GPUs = append(memory.GPUs, strings.Split(list, ",")...)
	}
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", state.PID))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(cgroups)) {
		if cgroup, unified := strings.CutPrefix(strings.TrimSpace(line), "0::"); unified {
			memory.Cgroup = cgroup
		}
	}
	if err := (hookcall.Call{ID: state.ID, Memory: memory}).Send(cdihook.StateDir(), hookcall.Timeout); err != nil {
		return fmt.Errorf("cannot limit the container's GPU memory: %w", err)
	}
	return nil
}

// reportShortfall has the daemon tell the pod, as the runtime shows nothing of a hook that succeeds.
func reportShortfall(containerID, shortfall string) {
	_ = hookcall.Call{ID: containerID, Shortfall: shortfall}.Send(cdihook.StateDir(), time.Second)
}
