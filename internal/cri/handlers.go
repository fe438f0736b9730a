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

// Handlers is a part of the config that a runtime runs with.
type Handlers struct {
	Default string
	ByName  map[string]Handler
}

// Handlers reads them from the runtime's status, which unlike its files has every drop-in and default applied.
func (r Runtime) Handlers(ctx context.Context) (handlers Handlers, err error) {
	read := func(ctx context.Context, client api.RuntimeServiceClient, _ []*api.Container) error {
		response, err := client.Status(ctx, &api.StatusRequest{Verbose: true})
		if err == nil {
			handlers, err = parseHandlers(response.GetInfo()["config"])
		}
		return err
	}
	err = r.askOr(ctx, "", read, read)
	return handlers, err
}

func parseHandlers(text string) (Handlers, error) {
	type runtimes struct {
		// containerd has the first name, and CRI-O the second.
		DefaultRuntimeName, DefaultRuntime string
		Runtimes                           map[string]struct {
			RuntimeType, RuntimePath string
			Options                  struct{ BinaryName string }
		}
	}
	var config struct{ Containerd, Crio *runtimes }
	if err := json.Unmarshal([]byte(text), &config); err != nil || cmp.Or(config.Containerd, config.Crio) == nil {
		return Handlers{}, errors.Join(errors.New("the runtime's status does not show its handlers"), err)
	}
	found := cmp.Or(config.Containerd, config.Crio)
	handlers := Handlers{Default: cmp.Or(found.DefaultRuntimeName, found.DefaultRuntime), ByName: map[string]Handler{}}
	for name, runtime := range found.Runtimes {
		program := cmp.Or(runtime.Options.BinaryName, runtime.RuntimePath, runtime.RuntimeType)
		handlers.ByName[name] = Handler{kindOf(path.Base(program)), program}
	}
	return handlers, nil
}

func kindOf(program string) HandlerKind {
	isNamed := func(part string) bool { return strings.Contains(program, part) }
	switch {
	case isNamed("nvidia"):
		return NVIDIA
	case slices.ContainsFunc([]string{"runc", "crun", "youki"}, isNamed):
		return Plain
	}
	return Other
}
