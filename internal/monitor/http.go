package monitor

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// stuckAfter is how long a loop may go without a beat.
	stuckAfter     = 2 * time.Minute
	maxConnections = 64
)

// Beat records that the watcher is making progress.
func (m *Monitor) Beat() { m.heartbeat.Store(new(m.now())) }

// BeatNRI does the same for the loop that keeps us connected.
func (m *Monitor) BeatNRI() { m.nriBeat.Store(new(m.now())) }

// CountStuckCalls adds to the number of NRI calls that are long overdue.
func (m *Monitor) CountStuckCalls(more int32) { m.stuckCalls.Add(more) }

// Serve answers on an address until the result is closed.
func (m *Monitor) Serve(address string) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, problem.Wrap(err, "give --listen a free address")
	}
	server := &http.Server{
		Handler: m.Handler(), ConnState: new(connections).track,
		ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10,
	}
	go server.Serve(listener) //nolint:errcheck // it ends only by Close
	return server, nil
}

// connections closes the oldest of too many. To refuse the newest would let any pod
// that holds some open keep the kubelet's probes out, and so get us restarted.
type connections struct {
	mutex sync.Mutex
	open  []net.Conn
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch state {
	case http.StateNew:
		if c.open = append(c.open, conn); len(c.open) > maxConnections {
			c.open[0].Close()
			c.open = slices.Delete(c.open, 0, 1)
		}
	case http.StateClosed:
		c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
	}
}

// Handler serves the metrics and the two probes.
func (m *Monitor) Handler() http.Handler {
	mux := http.NewServeMux()
	// A compressor would hold about a megabyte for a page of a few kilobytes.
	options := promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8}
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, options))
	mux.Handle("GET /healthz", probe(m.unhealthy))
	mux.Handle("GET /readyz", probe(m.unready))
	return mux
}

func probe(fault func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if text := fault(); text != "" {
			http.Error(w, text, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

// unhealthy leaves out all that a restart would not mend.
func (m *Monitor) unhealthy() string {
	if m.now().Sub(*m.heartbeat.Load()) > stuckAfter {
		return "the driver watcher is stuck"
	}
	if beat := m.nriBeat.Load(); m.stuckCalls.Load() > 0 || (beat != nil && m.now().Sub(*beat) > stuckAfter) {
		return "the NRI loop is stuck"
	}
	return ""
}

// unready holds a rolling update until this instance can replace the old one.
func (m *Monitor) unready() string {
	switch outcome := m.outcome.Load(); {
	case !outcome.Planned(), outcome.Catalog != nil && outcome.NVML.NamesAwaited:
		return "still looking at the driver"
	case errors.Is(outcome.Err, discover.ErrNoModule):
		return ""
	case outcome.Module == nil:
		return "cannot tell whether the kernel module is loaded; see the log, or run doctor"
	case outcome.Catalog == nil:
		return "the kernel module is loaded but the driver is unusable; see the log, or run doctor"
	case !outcome.Module.UVM:
		return "the nvidia_uvm module is not loaded, so CUDA cannot work; load it on the host"
	case m.link.Load().Deferred:
		return "the old instance serves until the node's stopping pods have ended; see the log"
	case !m.link.Load().Connected:
		return "not connected to the NRI socket of the kubelet's runtime; run doctor"
	}
	return ""
}
