package plugin

import (
	"context"
	"fmt"
	"time"

	"nri-nvidia-driver/internal/monitor"
	"nri-nvidia-driver/internal/problem"
)

// trialTime is longer than the runtime takes to give up on a plugin's first answer.
const trialTime = 3 * time.Second

// health tells the monitor of the connection. A runtime that keeps accepting and
// then dropping us is one failure, which lasts until a session does.
type health struct {
	plugin   *Plugin
	reporter *monitor.Reporter
	trial    time.Duration
	// dropped is set if the last session was refused or short.
	dropped bool
}

// follow returns when a session has ended.
func (h *health) follow(ctx context.Context, ended <-chan error) {
	var trial <-chan time.Time
	lasted, healthy := false, false
	for {
		select {
		case <-h.plugin.synchronized:
			if trial = time.After(h.trial); h.dropped {
				continue
			}
		case <-trial:
			lasted = true
		case err := <-ended:
			h.plugin.monitor.SetConnected(false)
			if ctx.Err() == nil && (healthy || !h.dropped) {
				h.reporter.Report(monitor.PartNRI, problem.Wrap(
					fmt.Errorf("lost the runtime, and containers start without us until it is back: %w", err),
					"if this lasts, read the runtime's log"))
			}
			h.dropped = !lasted
			// A token that came just before the end is not the next session's.
			select {
			case <-h.plugin.synchronized:
			default:
			}
			return
		}
		healthy = true
		h.plugin.monitor.SetConnected(true)
		h.reporter.Report(monitor.PartNRI, nil)
	}
}
