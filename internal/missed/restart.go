package missed

import (
	"cmp"
	"context"
	"errors"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/monitor"
)

// obstacle is a reason against a restart that will not pass.
type obstacle string

func (o obstacle) Error() string { return string(o) }

var errOvertaken = errors.New("the node has changed meanwhile")

func (h *Healer) restartAll(ctx context.Context, suspects []*suspect) {
	for i, s := range suspects {
		err := h.restart(ctx, s)
		lasting, isLasting := errors.AsType[obstacle](err)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			h.Ended(s.spec.GetId())
			h.Monitor.CountHealed(monitor.Restarted)
			h.Log.WithFields(s.fields()).Warn("killed a container that had no driver, for the kubelet to start again")
			h.warn(s.container, reasonRestarted, "This container ran without the GPU driver. It was created "+s.cause+
				". It was killed, and the kubelet starts it again with the driver. To prevent such restarts, "+
				"annotate the pod with "+restartAnnotation+"=false")
		case isLasting:
			s.settled = string(lasting)
			h.report(s, s.settled, false)
		case errors.Is(err, errOvertaken):
		case errors.Is(err, cri.ErrNotRunning), errors.Is(err, kube.ErrUnknownPod):
			s.delay = err.Error()
		default:
			// The others would wait as long for the same. Only the first text is kept, as it may change with each try.
			for _, waiting := range suspects[i:] {
				waiting.delay = cmp.Or(waiting.delay, err.Error())
			}
			return
		}
	}
}

func (h *Healer) restart(ctx context.Context, s *suspect) error {
	prospect, err := h.API.AfterKill(ctx, s.kubePod(), s.spec.GetName())
	switch {
	case err != nil:
		return err
	case prospect.Obstacle != "":
		return obstacle(prospect.Obstacle)
	}
	if spared := spares(h.decide(s.container), prospect.Annotations); spared != "" {
		return obstacle(spared)
	}
	return h.Runtime.Kill(ctx, s.spec.GetId(), func() error {
		// The API may have been slow.
		if !h.steady.Load() || h.judge(ctx, s).standing != mayRestart {
			return errOvertaken
		}
		if s.claimed {
			return nil
		}
		var err error
		if s.claimed, err = h.Memory.ClaimRestart(s.pod.GetUid(), s.spec.GetName()); err == nil && !s.claimed {
			return obstacle("a restart was tried or ruled out before")
		}
		return err
	})
}
