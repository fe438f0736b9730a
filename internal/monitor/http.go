package monitor

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// stuckAfter is how long the watcher may go without a beat.
const stuckAfter = 2 * time.Minute

// Beat records that the watcher is making progress.
func (m *Monitor) Beat() { m.heartbeat.Store(new(time.Now())) }

// Serve answers on an address until the result is closed.
func (m *Monitor) Serve(address string) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen a free address", err)
	}
	server := &http.Server{Handler: m.routes(), ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	go server.Serve(listener) //nolint:errcheck // it ends only by Close
	return server, nil
}

func (m *Monitor) routes() http.Handler {
	mux := http.NewServeMux()
	// A compressor would hold about a megabyte for a page of a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8}))
	mux.Handle("GET /healthz", probe(m.unhealthy))
	mux.Handle("GET /readyz", probe(m.unready))
	return mux
}

func probe(problem func() string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if text := problem(); text != "" {
			http.Error(w, text, http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

// unhealthy leaves out all that a restart would not mend.
func (m *Monitor) unhealthy() string {
	if time.Since(*m.heartbeat.Load()) > stuckAfter {
		return "the driver watcher is stuck"
	}
	return ""
}

// unready holds a rolling update until this instance can replace the old one.
func (m *Monitor) unready() string {
	switch {
	case !m.settled.Load():
		return "still looking at the driver"
	case !m.moduleLoaded.Load():
		return ""
	case !m.serving.Load():
		return "the kernel module is loaded but the driver is unusable; see the log, or run doctor"
	case !m.connected.Load():
		return "not connected to the runtime's NRI socket; run doctor"
	}
	return ""
}
