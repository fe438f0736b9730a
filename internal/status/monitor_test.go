package status

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/cdi"
	"nri-nvidia-driver/pkg/discover"
	"nri-nvidia-driver/test/fixture/roottest"
)

func fetch(m *Monitor, page string) string {
	recorder := httptest.NewRecorder()
	m.Handler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, page, nil))
	return recorder.Body.String()
}

func serving(version string) *plan.Outcome {
	return &plan.Outcome{
		Catalog: &cdi.Catalog{},
		Module:  &discover.Module{UVM: true, Version: version, GPUs: []discover.GPU{{}, {Fault: "lost"}}},
	}
}

func TestReadinessFollowsTheOutcome(t *testing.T) {
	awaiting := serving("1.0")
	awaiting.NVML.NamesAwaited = true
	for _, c := range []struct {
		outcome   *plan.Outcome
		connected bool
		want      string
	}{
		{&plan.Outcome{}, true, "still looking"},
		{&plan.Outcome{Err: discover.ErrNoModule}, false, "ok"},
		{&plan.Outcome{Err: errors.New("unreadable")}, true, "cannot tell whether"},
		{&plan.Outcome{Module: &discover.Module{UVM: true}, Err: plan.ErrNotYet}, true, "the kernel module is loaded but"},
		{awaiting, true, "still looking"},
		{serving("1.0"), false, "not connected"},
		{serving("1.0"), true, "ok"},
	} {
		m := New("test", func() uint64 { return 0 })
		m.Show(c.outcome)
		if m.SetLink(status.Link{Connected: c.connected}); !strings.HasPrefix(fetch(m, "/readyz"), c.want) {
			t.Errorf("%+v: got %q", c, fetch(m, "/readyz"))
		}
	}
}

func TestHealthFailsOnlyWithoutABeat(t *testing.T) {
	m := New("test", func() uint64 { return 0 })
	m.now = func() time.Time { return time.Now().Add(stuckAfter + time.Second) }
	stuck := fetch(m, "/healthz")
	if m.Beat(); !strings.Contains(stuck, "stuck") || fetch(m, "/healthz") != "ok\n" {
		t.Errorf("got %q, then %q", stuck, fetch(m, "/healthz"))
	}
}

func TestMetricsTellOfTheLatestOutcomeAndOfEachFailureOnce(t *testing.T) {
	m := New("test", func() uint64 { return 0 })
	log, lines := test.NewNullLogger()
	reporter := NewReporter(m, log)
	m.Show(serving("1.0"))
	m.Show(serving("2.0"))
	for _, err := range []error{nil, errors.New("full"), errors.New("full"), nil} {
		reporter.Report(plan.PartCDI, err)
	}
	page := fetch(m, "/metrics")
	for _, want := range []string{"serving 1", "module_loaded 1", `driver_info{version="2.0"} 1`, `gpus{state="faulty"} 1`,
		`gpus{state="healthy"} 1`, `errors_total{part="cdi"} 1`, `failing{part="cdi"} 0`} {
		if !strings.Contains(page, prefix+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
	if strings.Contains(page, `version="1.0"`) || len(lines.Entries) != 2 {
		t.Errorf("%d lines were logged, and the metrics are\n%s", len(lines.Entries), page)
	}
}

func TestIdleConnectionsAreCappedAndKeepNoProbeOut(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	roottest.Must(t, err)
	address := free.Addr().String()
	free.Close()
	server, err := New("test", func() uint64 { return 0 }).Serve(address)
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
