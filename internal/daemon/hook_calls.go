package daemon

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/driver/hookcall"
	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/missed"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/internal/reconcile/plan"
)

const maxCallSize = 1 << 20

// hookCalls answers the hook, which a container waits for apart from NRI's lock.
type hookCalls struct {
	outcome func() *plan.Outcome
	limiter nvml.Limiter
	find    func(ctx context.Context, id string) cri.Container
	// events may be nil.
	events missed.Events
	log    logrus.FieldLogger
}

func (h hookCalls) answer(ctx context.Context, conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(hookcall.Timeout))
	var call hookcall.Call
	if json.NewDecoder(io.LimitReader(conn, maxCallSize)).Decode(&call) != nil {
		return
	}
	var shortfall string
	var reply hookcall.Reply
	if call.Shortfall != "" {
		shortfall = call.Shortfall
	} else if outcome := h.outcome(); outcome.Catalog == nil {
		// Another daemon may have the driver.
		return
	} else if unenforced, err := h.limit(ctx, outcome, call.Memory); err != nil {
		reply.Error = err.Error()
	} else if unenforced != nil {
		shortfall = hookcall.NotEnforced + unenforced.Error()
	}
	if ctx.Err() != nil {
		return
	}
	_ = json.NewEncoder(conn).Encode(reply)
	if shortfall != "" {
		h.warn(ctx, call.ID, shortfall)
	}
}

func (h hookCalls) limit(ctx context.Context, outcome *plan.Outcome, memory hookcall.Memory) (unenforced, err error) {
	if outcome.NVML.Withheld != nil {
		return outcome.NVML.Withheld, nil
	}
	// The hook must get the reason before it gives up.
	ctx, cancel := context.WithTimeout(ctx, hookcall.Timeout-5*time.Second)
	defer cancel()
	return h.limiter.Apply(ctx, outcome.Catalog, outcome.Generation.NVML(), memory)
}

func (h hookCalls) warn(ctx context.Context, id, shortfall string) {
	c := h.find(ctx, id)
	h.log.WithFields(c.Fields()).WithField("id", id).Warn(shortfall)
	if h.events != nil && c.PodUID != "" {
		h.events.Warn(kube.Pod{Namespace: c.Namespace, Name: c.Pod, UID: c.PodUID}, c.Container, missed.ReasonIncomplete, missed.Incomplete+shortfall)
	}
}
