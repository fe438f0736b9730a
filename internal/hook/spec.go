package hook

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"nri-nvidia-driver/internal/rootfs"
)

// maxListedPaths bounds the paths in one of the container's variables.
const maxListedPaths = 4096

// spec is what we read of a container's OCI configuration.
type spec struct {
	Root struct {
		Path string `json:"path"`
	} `json:"root"`
	Process struct {
		Env  []string `json:"env"`
		User struct {
			UID uint32 `json:"uid"`
		} `json:"user"`
		NoNewPrivileges bool `json:"noNewPrivileges"`
		Capabilities    struct {
			Bounding []string `json:"bounding"`
		} `json:"capabilities"`
	} `json:"process"`
	Mounts []struct {
		Source      string   `json:"source"`
		Destination string   `json:"destination"`
		Options     []string `json:"options"`
	} `json:"mounts"`
}

func (c *container) variable(name string) string {
	for _, setting := range slices.Backward(c.spec.Process.Env) {
		if key, value, _ := strings.Cut(setting, "="); key == name {
			return value
		}
	}
	return ""
}

// pathsIn returns the absolute paths in one of the container's variables. It
// leaves out those that could not stand on a line of ld.so.conf.
func (c *container) pathsIn(variable string) (unsafePaths []string) {
	list := c.variable(variable)
	if strings.Count(list, ":") >= maxListedPaths {
		c.noteLimit(fmt.Errorf("%s is %w of %d paths", variable, rootfs.ErrLimit, maxListedPaths))
		return nil
	}
	for item := range strings.SplitSeq(list, ":") {
		if path.IsAbs(item) && len(item) <= maxConfLength && !strings.ContainsAny(item, "\x00\n\r#=") {
			unsafePaths = append(unsafePaths, path.Clean(item))
		}
	}
	return unsafePaths
}
