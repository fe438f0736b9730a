package status

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/test/fixture/roottest"
)

func fetch(m *Monitor, page string) string {
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, page, nil))
	return recorder.Body.String()
}

func newMonitor() (*Monitor, *test.Hook) {
	log, lines := test.NewNullLogger()
	return NewMonitor("test", log, func() uint64 { return 0 }), lines
}

func TestReadinessNeedsTheDriverAndTheRuntime(t *testing.T) {
	m, _ := newMonitor()
	if got := fetch(m, "/readyz"); got != StillLooking+"\n" {
		t.Errorf("at first: %q", got)
	}
	for _, c := range []struct {
		driver Driver
		link   Link
		want   string
	}{
		{Driver{Absent: true, Unready: "no module"}, Link{}, "ok"},
		{Driver{Unready: "unusable"}, Link{Connected: true}, "unusable"},
		{Driver{}, Link{Deferred: true}, "the old instance serves"},
		{Driver{}, Link{}, "not connected"},
		{Driver{}, Link{Connected: true}, "ok"},
	} {
		m.SetDriver(c.driver)
		if m.SetLink(c.link); !strings.HasPrefix(fetch(m, "/readyz"), c.want) {
			t.Errorf("%+v: got %q", c, fetch(m, "/readyz"))
		}
	}
}

func TestHealthFailsOnlyWithoutABeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _ := newMonitor()
		time.Sleep(stuckAfter + time.Second)
		stuck := fetch(m, "/healthz")
		if m.Beat(Watcher); stuck != "the driver watcher is stuck\n" || fetch(m, "/healthz") != "ok\n" {
			t.Errorf("got %q, then %q", stuck, fetch(m, "/healthz"))
		}
	})
}

func TestMetricsTellOfThePresentAndOfEachFailureOnce(t *testing.T) {
	m, lines := newMonitor()
	m.SetDriver(Driver{Version: "1.0"})
	m.SetDriver(Driver{Loaded: true, Version: "2.0", Healthy: 2, Faulty: 1})
	twin := Missed{Names: Names{"team", "pod", "bad\xff"}}
	m.SetMissed([]Missed{twin, twin})
	for _, err := range []error{nil, errors.New("full"), errors.New("full"), nil} {
		m.SetPart("cdi", err)
		m.SetAPI(err)
	}
	page := fetch(m, "/metrics")
	for _, want := range []string{"serving 1", "module_loaded 1", `driver_info{version="2.0"} 1`, `gpus{state="faulty"} 1`,
		`gpus{state="healthy"} 2`, `errors_total{part="cdi"} 1`, `failing{part="cdi"} 0`, "kubernetes_api_errors_total 2",
		"missed_containers 2", `missed_container_info{container_name="bad?",pod_name="pod",pod_namespace="team"} 1`} {
		if !strings.Contains(page, prefix+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
	if strings.Contains(page, `version="1.0"`) || len(lines.Entries) != 3 {
		t.Errorf("%d lines were logged, and the metrics are\n%s", len(lines.Entries), page)
	}
}

func TestIdleConnectionsAreCappedAndKeepNoProbeOut(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	roottest.Must(t, err)
	address := free.Addr().String()
	free.Close()
	m, _ := newMonitor()
	server, err := m.Serve(address)
	roottest.Must(t, err)
	defer server.Close()
	var idle []net.Conn
	for range 200 {
		conn, err := net.Dial("tcp", address)
		roottest.Must(t, err)
		defer conn.Close()
		idle = append(idle, conn)
	}
	response, err := http.Get("http://" + address + "/healthz")
	roottest.Must(t, err)
	response.Body.Close()
	_, _ = io.WriteString(idle[0], "GET /healthz HTTP/1.0\r\n\r\n")
	if answer, _ := io.ReadAll(idle[0]); len(answer) > 0 {
		t.Error("the oldest connection is still open")
	}
}
