package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"nri-nvidia-driver/internal/problem"
)

// HandlerKind is what runs the containers of a runtime handler.
type HandlerKind int

const (
	// Unknown is a handler that the runtime does not have, or does not tell of.
	Unknown HandlerKind = iota
	// Plain is runc or its like.
	Plain
	// NVIDIA is the toolkit's wrapper around one, which adds a driver itself.
	NVIDIA
	// Other is a sandbox, or anything else.
	Other
)

// Handler is one of a runtime's ways to run a container.
type Handler struct {
	Kind    HandlerKind
	Program string
}

// Config is a part of the config that a runtime runs with. The zero value tells nothing.
type Config struct {
	DefaultHandler string
	Handlers       map[string]Handler
	// SELinuxOff is set if it gives containers no label of their own.
	SELinuxOff bool
	// CDIDirs are where it looks for CDI specs. With none, it ignores a container's CDI devices.
	CDIDirs []string
}

// IsNVIDIA reports whether NVIDIA's runtime runs the pods of a handler, which is empty for the default.
func (c Config) IsNVIDIA(handler string) bool {
	return c.Handlers[cmp.Or(handler, c.DefaultHandler)].Kind == NVIDIA
}

// ErrNoConfig means that the runtime has answered, and not as containerd and CRI-O do.
var ErrNoConfig = errors.New("the runtime's status does not show its config")

// Config reads it from the runtime's status, which unlike its files has every drop-in and default applied.
func (r Runtime) Config(ctx context.Context) (Config, error) {
	s, err := r.open(ctx, "")
	defer s.close()
	if err != nil {
		return Config{}, err
	}
	response, err := s.client.Status(s.ctx, &api.StatusRequest{Verbose: true})
	if err != nil {
		return Config{}, err
	}
	return parseConfig(response.GetInfo()["config"])
}

func parseConfig(text string) (Config, error) {
	type runtimes map[string]struct {
		RuntimeType, RuntimePath string
		Options                  struct{ BinaryName string }
	}
	var told struct {
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           runtimes
		}
		EnableSelinux bool
		// containerd 2.4 always has CDI on, and no such key.
		EnableCDI   *bool
		CDISpecDirs []string
		Crio        struct {
			DefaultRuntime string
			Runtimes       runtimes
			SELinux        bool
			CDISpecDirs    []string
		}
	}
	err := json.Unmarshal([]byte(text), &told)
	config := Config{
		DefaultHandler: cmp.Or(told.Containerd.DefaultRuntimeName, told.Crio.DefaultRuntime), Handlers: map[string]Handler{},
		SELinuxOff: !told.EnableSelinux && !told.Crio.SELinux,
	}
	if told.EnableCDI == nil || *told.EnableCDI {
		config.CDIDirs = append(told.CDISpecDirs, told.Crio.CDISpecDirs...)
	}
	for _, found := range []runtimes{told.Containerd.Runtimes, told.Crio.Runtimes} {
		for name, runtime := range found {
			program := cmp.Or(runtime.Options.BinaryName, runtime.RuntimePath, runtime.RuntimeType)
			config.Handlers[name] = Handler{kindOf(path.Base(program)), program}
		}
	}
	if err != nil || len(config.Handlers) == 0 {
		return Config{}, problem.Wrap(ErrNoConfig, "check in its config file that no handler in use is NVIDIA's runtime")
	}
	return config, nil
}

func kindOf(program string) HandlerKind {
	isNamed := func(part string) bool { return strings.Contains(program, part) }
	switch {
	// Kata has shims that are named after NVIDIA too.
	case strings.HasPrefix(program, "nvidia"):
		return NVIDIA
	case slices.ContainsFunc([]string{"runc", "crun", "youki"}, isNamed):
		return Plain
	}
	return Other
}
