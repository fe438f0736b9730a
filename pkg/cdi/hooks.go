package cdi

// The edits have no mounts. The runtime would follow the image's links into a volume, make a
// mount point there, and perhaps propagate the mount to the host. The hook stays off volumes.
// Mounts could be edits if the runtime could be told to keep one out of volumes, and to skip one that fails.

import (
	"path"
	"slices"
	"strconv"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"nri-nvidia-driver/internal/driver/dotted"
	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/driver/relay"
	"nri-nvidia-driver/pkg/discover"
)

// The hook runs within the container's CPU limit, so this is generous.
const hookTimeoutSeconds = 60

func hookCall(hook string, args ...[]string) []*specs.Hook {
	return []*specs.Hook{{
		HookName: "createContainer", Path: hook, Timeout: new(hookTimeoutSeconds),
		Args: append([]string{layout.HookName}, slices.Concat(args...)...),
		// With no environment of its own, a hook may inherit the container's. With any more, ours starts more slowly.
		Env: []string{"GOMAXPROCS=1"},
	}}
}

// FirstLimitingDriver is the first branch of the driver that can bound a container's GPU memory.
const FirstLimitingDriver = 615

// CanLimitMemory reports whether the driver is that or a later one.
func (c *Catalog) CanLimitMemory() bool {
	return dotted.Compare(c.Driver().Version, strconv.Itoa(FirstLimitingDriver)) >= 0
}

// MemoryHook returns the hook that applies a container's NVIDIA_GPU_MEMORY_LIMIT and NVIDIA_GPU_MEMORY_REQUEST
// to some GPUs. It does nothing for a container without those, and needs a running daemon for one with them.
func (c *Catalog) MemoryHook(gpus ...*discover.GPU) *specs.Hook {
	args := []string{hookcall.MemoryCommand}
	for _, gpu := range gpus {
		if !slices.Contains(args, gpu.BusID) {
			args = append(args, "--gpu-id", gpu.BusID)
		}
	}
	hook := hookCall(c.hook, args)[0]
	// In the runtime's own namespaces, where the container's cgroup has its whole path.
	hook.HookName, hook.Timeout = "createRuntime", new(int(hookcall.Timeout.Seconds())+1)
	return hook
}

// specEdits returns a device's edits for a spec, which cannot know a container's variables.
func (c *Catalog) specEdits(device *Device) specs.ContainerEdits {
	edits := device.Edits
	if c.CanLimitMemory() {
		edits.Hooks = append(slices.Clip(edits.Hooks), c.MemoryHook(device.GPUs...))
	}
	return edits
}

func installArgs(driver *discover.Driver, usr string) []string {
	args := []string{"install", "--tree", usr}
	if !driver.HasConsumerGPU() {
		args = append(args, "--cuda-compat-for", driver.Version)
	}
	return args
}

// stateArgs name the state directory, whose bin holds the hook.
func stateArgs(hook string) []string { return []string{"--state-dir", path.Dir(path.Dir(hook))} }

// daemonArgs name each daemon even if it is not running, as it may be restarting.
func daemonArgs(driver *discover.Driver, hook string) []string {
	args := stateArgs(hook)
	for _, daemon := range []string{relay.Persistenced, relay.FabricManager} {
		source := relay.HostRun + daemon
		if i := slices.IndexFunc(driver.Shares, func(share discover.Share) bool { return path.Base(share.Destination) == daemon }); i >= 0 {
			source = driver.Shares[i].Source
		}
		args = append(args, "--daemon", daemon+"="+source)
	}
	return args
}

// shareHooks returns nil if the host has no file of the class.
func shareHooks(driver *discover.Driver, class discover.Class, hook string) []*specs.Hook {
	var args []string
	for _, share := range driver.Shares {
		if share.Class == class && share.Writable {
			args = append(args, "--daemon", path.Base(share.Destination)+"="+share.Source)
		} else if share.Class == class {
			args = append(args, "--read-only", share.Destination+"="+share.Source)
		}
	}
	if args == nil {
		return nil
	}
	return hookCall(hook, []string{"share"}, stateArgs(hook), args)
}
