package daemon

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/nvmlprobe"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// How long a snapshot waits for NVML before going out with procfs alone. While
	// containers have no driver, it waits only for names that procfs lacks, and
	// for less than containerd gives a pre-installed plugin to register.
	patienceForNames = 3 * time.Second
	patienceServing  = 5 * time.Second

	firstNVMLRetry = 5 * time.Second
	lastNVMLRetry  = 10 * time.Minute
)

// nvmlState is NVML's latest answer. NVML wakes every GPU, so it is asked again
// only when the kernel's view changes, or to see whether a failure has passed.
type nvmlState struct {
	asked   *discover.Module
	answer  *discover.Module
	failed  bool
	pending chan nvmlResult
	cancel  context.CancelFunc
	// foundNone holds from an answer without any GPU until one that has some.
	foundNone bool

	retryAt time.Time
	backoff time.Duration
}

type nvmlResult struct {
	module *discover.Module
	err    error
}

func (n *nvmlState) reset() {
	if n.cancel != nil {
		n.cancel()
	}
	*n = nvmlState{}
}

func (n *nvmlState) due() bool {
	return len(n.pending) > 0 || (n.pending == nil && !n.retryAt.IsZero() && time.Now().After(n.retryAt))
}

// awaited reports whether a first answer is still expected.
func (n *nvmlState) awaited() bool { return n.pending != nil && n.answer == nil && !n.failed }

// askNVML returns the module with all that NVML has said of it so far.
func (w *watcher) askNVML(ctx context.Context, module *discover.Module, generation *publish.Generation) *discover.Module {
	n := &w.nvml
	var patience time.Duration
	if !reflect.DeepEqual(n.asked, module) {
		if n.answer != nil && n.asked.Load == module.Load && n.asked.Version == module.Version {
			patience = patienceServing
		} else if slices.ContainsFunc(module.GPUs, func(gpu discover.GPU) bool { return gpu.UUID == "" || gpu.MIGMode }) {
			patience = patienceForNames
		}
		n.reset()
		w.startNVML(ctx, module, generation)
	} else if n.pending == nil && n.due() {
		w.startNVML(ctx, module, generation)
	}
	if !w.daemon {
		patience = 2 * w.cfg.NVMLTimeout
	}
	if len(n.pending) > 0 {
		w.takeAnswer(<-n.pending)
	} else if n.pending != nil {
		select {
		case result := <-n.pending:
			w.takeAnswer(result)
		case <-time.After(patience):
		}
	}
	if n.answer != nil {
		return n.answer
	}
	return module
}

func (w *watcher) startNVML(ctx context.Context, module *discover.Module, generation *publish.Generation) {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.NVMLTimeout)
	pending := make(chan nvmlResult, 1)
	w.nvml.asked, w.nvml.pending, w.nvml.cancel = module, pending, cancel
	go func() {
		defer cancel()
		answer, err := w.host.AskNVML(ctx, module, discover.NVMLOptions{Library: generation.NVML(), ReadOnly: true})
		pending <- nvmlResult{answer, err}
	}()
}

func (w *watcher) takeAnswer(result nvmlResult) {
	n := &w.nvml
	n.pending, n.retryAt, n.failed = nil, time.Time{}, result.err != nil
	noGPU := errors.Is(result.err, nvmlprobe.ErrNoGPU)
	n.foundNone = noGPU || (n.foundNone && n.failed)
	if noGPU {
		// The fault may be in our own view of them, so containers get to try for themselves.
		result.err = fmt.Errorf("%w; they count as faulty but are still served; %s", result.err, nvmlprobe.WhereToLook)
	} else if n.failed {
		result.err = fmt.Errorf("%w; whole GPUs are served from procfs, and MIG names are unknown until NVML answers", result.err)
	} else {
		n.answer = result.module
	}
	w.reporter.Report(monitor.PartNVML, result.err)
	if n.failed || slices.ContainsFunc(n.answer.GPUs, func(gpu discover.GPU) bool { return gpu.Fault != "" }) {
		n.backoff = min(max(2*n.backoff, firstNVMLRetry), lastNVMLRetry)
		n.retryAt = time.Now().Add(n.backoff)
	}
}
