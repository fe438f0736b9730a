package doctor

import (
	"context"
	"errors"
	"fmt"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/problem"
)

// afterMoving goes before any advice that takes the toolkit away.
const afterMoving = `first take the steps under "Before you move" in docs/moving.md, without which GPU pods lose their driver ` +
	"(the device plugin needs compatWithCPUManager); only then "

// checkHandlers holds the settings against what the runtime really runs.
func (e *exam) checkHandlers(ctx context.Context) {
	const name = "handlers"
	var err error
	if e.runtime, err = (cri.Runtime{Host: e.root, Path: e.cfg.CRISocket}).Config(ctx); err != nil {
		// Podman's and Docker's hosts have no CRI, and lack nothing.
		if len(e.cfg.Policy.ServedHandlers) > 0 || errors.Is(err, cri.ErrNoConfig) {
			e.explain(name, Warn, problem.Extend(err, "so its handlers are not checked"))
		}
		return
	}
	before := len(e.checks)
	if usual := e.runtime.Handlers[e.runtime.DefaultHandler]; usual.Kind == cri.NVIDIA {
		e.warn(name, fmt.Sprintf("the default handler %q is NVIDIA's runtime (%q), which serves containers in our stead, "+
			"and gives any of them the GPUs that its NVIDIA_VISIBLE_DEVICES names", e.runtime.DefaultHandler, usual.Program),
			afterMoving+"make runc or crun the default in the runtime's config, and restart it")
	}
	for _, served := range e.cfg.Policy.ServedHandlers {
		switch handler := e.runtime.Handlers[served]; handler.Kind {
		case cri.Plain:
		case cri.Unknown:
			e.warn(name, fmt.Sprintf("the runtime has no handler %q, so no pod that asks for it starts here", served),
				"add it to the runtime's config as a copy of the default one, or drop it from --serve-handler")
		case cri.NVIDIA:
			e.warn(name, fmt.Sprintf("handler %q is still NVIDIA's runtime (%q), so its containers get the toolkit's driver", served, handler.Program),
				"to move this node over, "+afterMoving+"make that handler a copy of the runc one in the runtime's config, and restart it")
		case cri.Other:
			e.warn(name, fmt.Sprintf("handler %q runs %q, which is not known as plain runc", served, handler.Program),
				"unless its containers run on the host's kernel, drop it from --serve-handler")
		}
	}
	if len(e.checks) == before {
		e.pass(name, fmt.Sprintf("the default is %q, and neither it nor a served one is NVIDIA's runtime", e.runtime.DefaultHandler))
	}
}
