// Package tree names the places in a published driver that discovery, the
// publisher, the CDI description and the hook must agree on.
package tree

const (
	// ContainerDir is where a container sees a generation's usr. No package
	// owns it, so installing one never meets a mount point.
	ContainerDir = "/usr/lib/nri-nvidia-driver"

	// Bin, Lib and Share are the directories of a generation's usr.
	Bin   = "bin"
	Lib   = "lib64"
	Share = "share"

	// Generations is the directory of the state directory that holds them.
	Generations = "generations"

	// Marker is an empty file in a generation's usr, by which discovery knows our own tree.
	Marker = ".nri-nvidia-driver"

	// OperatorRoot is the host path where NVIDIA's operator, device plugin and
	// DRA driver look for a driver.
	OperatorRoot = "/run/nvidia/driver"

	// HookName is the file name of the hook.
	HookName = "nri-nvidia-hook"
)
