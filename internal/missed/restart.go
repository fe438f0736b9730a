package missed

import (
	"cmp"
	"context"
	"errors"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
)

// obstacle is a reason against a restart that will not pass.
type obstacle string

func (o obstacle) Error() string { return string(o) }

var errStale = errors.New("the node has changed meanwhile")

func (h *Healer) restartAll(ctx context.Context, suspects []*suspect) {
	for i, s := range suspects {
		err := h.restart(ctx, s)
		lasting, isLasting := errors.AsType[obstacle](err)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			h.Ended(s.Spec.GetId())
			h.Monitor.Restarted.Inc()
			h.Log.WithFields(s.Names().Fields()).Warn("killed a container that had no driver, for the kubelet to start again")
			s.Warn(h.Events, reasonRestarted, "This container ran without the GPU driver. It was created "+s.cause+
				". It was killed, and the kubelet starts it again with the driver. To prevent such restarts, "+
				"annotate the pod with "+restartAnnotation+"=false")
		case isLasting:
			s.obstacle = string(lasting)
			h.report(s, s.obstacle, false)
		case errors.Is(err, errStale):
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

// restart kills a container with no grace period, since a clean exit would let a Job succeed without its GPU.
// The kill counts towards the Job's backoffLimit.
func (h *Healer) restart(ctx context.Context, s *suspect) error {
	check, err := h.CheckRestart(ctx, s.KubePod(), s.Spec.GetName())
	switch {
	case err != nil:
		return err
	case check.Obstacle != "":
		return obstacle(check.Obstacle)
	}
	if exempt := exemption(h.decide(s.Container), check.Annotations); exempt != "" {
		return obstacle(exempt)
	}
	return h.Runtime.Kill(ctx, s.Spec.GetId(), func() error {
		// The API may have been slow.
		if !h.steady.Load() || h.judge(ctx, s).action != mayRestart {
			return errStale
		}
		if s.claimed {
			return nil
		}
		var err error
		if s.claimed, err = h.ClaimRestart(s.Pod.GetUid(), s.Spec.GetName()); err == nil && !s.claimed {
			return obstacle("a restart was tried or ruled out before")
		}
		return err
	})
}
