package hook

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"nri-nvidia-driver/internal/driver/presence"
	"nri-nvidia-driver/internal/linux/rootfs"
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
		Destination string `json:"destination"`
	} `json:"mounts"`
	Linux struct {
		Resources struct {
			Memory struct {
				Limit int64 `json:"limit"`
			} `json:"memory"`
		} `json:"resources"`
	} `json:"linux"`
	// Hooks are by their stage.
	Hooks map[string][]presence.Hook `json:"hooks"`
}

func (c *container) variable(name string) string {
	for _, setting := range slices.Backward(c.spec.Process.Env) {
		if key, value, _ := strings.Cut(setting, "="); key == name {
			return value
		}
	}
	return ""
}

// homeDir returns the program's HOME, which the runtime takes from the image if the pod sets none.
func (c *container) homeDir() string {
	if named := c.pathsIn("HOME"); named != nil {
		return named[0]
	}
	users, _ := c.root.ReadFile("/etc/passwd", maxConfSize)
	user := strconv.FormatUint(uint64(c.spec.Process.User.UID), 10)
	for line := range strings.Lines(string(users)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 && fields[2] == user {
			return path.Join("/", fields[5])
		}
	}
	return "/"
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
