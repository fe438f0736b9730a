package nvml

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/cdi"
)

const (
	mebibyte = 1 << 20
	noLimit  = math.MaxUint64
)

// Limiter has the driver bound the GPU memory of a container's cgroup.
type Limiter struct {
	Host *rootfs.Root
	Lock probe.Lock
	// Timeout is for one GPU.
	Timeout time.Duration
}

// Apply returns why the node cannot enforce the bounds on some GPU, which lets the container start,
// or an error, which does not. library is the host path of the published NVML.
func (l Limiter) Apply(ctx context.Context, catalog *cdi.Catalog, library string, memory hookcall.Memory) (unenforced, err error) {
	if !catalog.CanLimitMemory() {
		return &problem.Error{
			Cause: fmt.Sprintf("driver %s cannot bound GPU memory", catalog.Driver().Version),
			Fix:   fmt.Sprintf("that takes driver %d or later", cdi.FirstLimitingDriver),
		}, nil
	}
	limit := &probe.MemoryLimit{}
	request := probe.Request{Limit: limit, GPUs: map[string]string{}, Nodes: map[string]uint64{}}
	for _, node := range catalog.Driver().Nodes() {
		if path.Dir(node.Path) == "/dev" {
			request.Nodes[node.Path] = unix.Mkdev(node.Major, node.Minor)
		}
	}
	for _, name := range memory.GPUs {
		device := catalog.Device(name)
		if device == nil {
			return nil, &problem.Error{Cause: fmt.Sprintf("this node has no GPU %.100q", name), Fix: "restart the program that wrote its CDI spec"}
		}
		for _, gpu := range device.GPUs {
			if gpu.MIGMode {
				unenforced = &problem.Error{Cause: "the driver bounds no GPU in MIG mode", Fix: "choose a MIG profile of the size that it may use"}
			} else {
				request.GPUs[gpu.BusID] = gpu.Node.Path
			}
		}
	}
	if len(request.GPUs) == 0 {
		return unenforced, nil
	}
	if limit.Soft, limit.Hard, err = parseBounds(memory); err != nil {
		return nil, err
	}
	if limit.Cgroup = l.unifiedCgroup(memory.Cgroup); limit.Cgroup == "" {
		return &problem.Error{Cause: "the driver bounds only cgroups of version 2", Fix: "boot the node with those"}, nil
	}
	if request.Library, err = l.Host.RealPath(library); err != nil {
		return nil, err
	}
	report, err := probe.Ask(ctx, request, l.Lock, probe.Timeout(l.Timeout, len(catalog.Driver().GPUs)))
	if err == nil && report.CannotLimit {
		unenforced = &problem.Error{Cause: "NVML cannot bound the memory of this GPU", Fix: "look for another means of sharing it"}
	}
	return unenforced, err
}

// unifiedCgroup returns the path by which this process reaches a cgroup of version 2, or "".
func (l Limiter) unifiedCgroup(cgroup string) string {
	dir := path.Join("/sys/fs/cgroup", path.Clean("/"+cgroup))
	if cgroup == "" || !l.Host.Has("/sys/fs/cgroup/cgroup.controllers", unix.S_IFREG) {
		return ""
	}
	top, _ := l.Host.RealPath("/")
	return path.Join(top, dir)
}

// parseBounds gives bytes. As in the toolkit, a limit alone is the request too.
func parseBounds(memory hookcall.Memory) (soft, hard uint64, err error) {
	hard, hardErr := parseMebibytes(hookcall.LimitVariable, memory.Limit, noLimit)
	soft, softErr := parseMebibytes(hookcall.RequestVariable, memory.Request, hard)
	if err := errors.Join(hardErr, softErr); err != nil {
		return 0, 0, err
	}
	if soft > hard {
		return 0, 0, &problem.Error{Cause: hookcall.RequestVariable + " is more than " + hookcall.LimitVariable, Fix: "lower it"}
	}
	return soft, hard, nil
}

func parseMebibytes(variable, text string, unset uint64) (uint64, error) {
	if text == "" {
		return unset, nil
	}
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil || number > noLimit/mebibyte {
		return 0, &problem.Error{Cause: fmt.Sprintf("%s is %q", variable, text), Fix: "give a whole number of MiB, such as 4096"}
	}
	return number * mebibyte, nil
}
