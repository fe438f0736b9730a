package presence

import (
	"testing"

	"nri-nvidia-driver/internal/driver/layout"
)

func TestInSpec(t *testing.T) {
	const library = "/usr/lib64/libcuda.so.580.95.05"
	toolkit := Hook{Path: "/usr/bin/nvidia-cdi-hook", Args: []string{"nvidia-cdi-hook", "update-ldcache"}}
	legacy := Hook{Path: "/usr/bin/nvidia-container-runtime-hook", Args: []string{"nvidia-container-runtime-hook", "prestart"}}
	for name, c := range map[string]struct {
		hook       Hook
		mountPoint string
		want       bool
	}{
		"our hook":                       {Hook{Args: []string{layout.HookName, "install", "--tree", "/usr"}}, "/data", true},
		"our hook, sharing only":         {Hook{Args: []string{layout.HookName, "share", "--state-dir", "/run"}}, "/data", false},
		"the toolkit's CDI edits":        {toolkit, library, true},
		"the toolkit's links":            {Hook{Args: []string{"nvidia-ctk", "hook", "create-symlinks"}}, "/lib/libnvidia-ml.so.550.120", true},
		"the legacy hook with a library": {legacy, library, true},
		"the legacy hook alone":          {legacy, "/data", false},
		"a library mounted by hand":      {Hook{Path: "/bin/other"}, library, false},
		"a library under its SONAME":     {toolkit, "/usr/lib64/libcuda.so.1", false},
		"CUDA's runtime library":         {toolkit, "/usr/lib64/libcudart.so.12.4", false},
	} {
		if got := InSpec([]Hook{{}, c.hook}, []string{"/proc", c.mountPoint}); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
