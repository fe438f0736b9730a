package status

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"nri-nvidia-driver/internal/problem"
)

const (
	// stuckAfter is how long a loop may go without a beat.
	stuckAfter     = 2 * time.Minute
	maxConnections = 64
)

// StillLooking is why a daemon is not ready at first.
const StillLooking = "still looking at the driver"

// These loops must not get stuck.
const Watcher, NRILoop, DevicePluginLoop = "the driver watcher", "the NRI loop", "the device plugin"

// Beat records that a loop is making progress.
func (m *Monitor) Beat(loop string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.beats[loop] = time.Now()
}

// Serve answers on an address until the result is closed.
func (m *Monitor) Serve(address string) (*http.Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, problem.Wrap(err, "give --listen a free address")
	}
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler: m.Handler(), ConnState: new(connections).track, Protocols: protocols,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: 2, MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 16 << 10},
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

func (m *Monitor) Handler() http.Handler {
	mux := http.NewServeMux()
	// A compressor would hold about a megabyte for a page of a few kilobytes.
	options := promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 8}
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, options))
	mux.Handle("GET /healthz", probe(m.unhealthy))
	mux.Handle("GET /readyz", probe(m.unready))
	probes := grpc.NewServer(grpc.MaxRecvMsgSize(1 << 10))
	health.RegisterHealthServer(probes, &rollout{monitor: m})
	mux.Handle("POST "+health.Health_Check_FullMethodName, http.MaxBytesHandler(probes, 1<<10))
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

// unhealthy leaves out all that a restart would not fix.
func (m *Monitor) unhealthy() string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for loop, beat := range m.beats {
		if time.Since(beat) > stuckAfter || (loop == NRILoop && m.StuckCalls.Load() > 0) {
			return loop + " is stuck"
		}
	}
	return ""
}

// unready says why containers cannot rely on this daemon.
func (m *Monitor) unready() string {
	driver, report := m.read()
	if driver.Absent {
		return ""
	}
	return cmp.Or(driver.Unready, report.unready())
}

// unready says why they would not reach its driver.
func (r *Report) unready() string {
	switch {
	case r.DevicePlugin != nil && r.DevicePlugin.Unready != "":
		return r.DevicePlugin.Unready
	case r.Link.Deferred:
		return "the old instance serves until the node's stopping pods have ended; see the log"
	case !r.Link.Connected && !r.Link.Off:
		return "not connected to the NRI socket of the kubelet's runtime; run doctor"
	}
	return ""
}
