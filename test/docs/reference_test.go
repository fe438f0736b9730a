package docs

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/test/fixture/roottest"
)

// table returns the rows under a heading of a page, the header first.
func table(t *testing.T, page, heading string) (rows [][]string) {
	_, section, _ := strings.Cut(read(t, "../../docs/"+page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| ") {
			rows = append(rows, cells[1:len(cells)-1])
		}
	}
	if len(rows) < 2 {
		t.Fatalf("%s has no table under %q", page, heading)
	}
	return rows
}

func requireSame(t *testing.T, documented, actual map[string]string) {
	for name, want := range actual {
		if got, found := documented[name]; !found || got != want {
			t.Errorf("the reference lacks %s with %q", name, want)
		}
	}
	for name := range documented {
		if _, found := actual[name]; !found {
			t.Errorf("the reference has %s, which does not exist", name)
		}
	}
}

// code matches a name in backticks, and the default in parentheses that may follow it.
var code = regexp.MustCompile("`([^`]+)`(?: \\(`([^`]+)`\\))?")

// flatten gives each value under its dotted name. An empty list or map is "".
func flatten(values map[string]any, prefix string, flat map[string]string) {
	for key, value := range values {
		if nested, isMap := value.(map[string]any); isMap && len(nested) > 0 {
			flatten(nested, prefix+key+".", flat)
		} else {
			flat[prefix+key] = strings.NewReplacer("map[", "", "[", "", "]", "", ":", ": ").Replace(fmt.Sprint(value))
		}
	}
}

func TestReferenceHasEachChartValueWithItsDefault(t *testing.T) {
	documented, actual := map[string]string{}, map[string]string{}
	for _, row := range table(t, "reference.md", "Settings")[1:] {
		// Unless the chart's default is given, it is the flag's.
		_, flagDefault, _ := strings.Cut(strings.TrimSuffix(row[1], "` "), "`")
		if m := code.FindStringSubmatch(row[2]); m != nil {
			documented[m[1]] = cmp.Or(m[2], flagDefault)
		}
	}
	for _, row := range table(t, "reference.md", "Chart values")[1:] {
		for _, m := range code.FindAllStringSubmatch(row[0], -1) {
			documented[m[1]] = m[2]
		}
	}
	var values map[string]any
	roottest.Must(t, yaml.Unmarshal([]byte(read(t, "../../deployments/helm/nri-nvidia-driver/values.yaml")), &values))
	flatten(values, "", actual)
	requireSame(t, documented, actual)
}

// scrape returns the metrics of a daemon in a state that shows them all.
func scrape() string {
	m := status.NewMonitor("1", logrus.New(), func() uint64 { return 0 })
	m.SetDriver(status.Driver{Version: "1", Readiness: status.Readiness{Reason: status.Ready}})
	m.SetLink(status.Link{Off: true, Large: []status.Large{{}}})
	m.SetMissed([]status.Missed{{}})
	m.SetDevicePlugin(status.DevicePlugin{Resources: []status.Resource{{Name: "nvidia.com/gpu"}}})
	m.Decisions.WithLabelValues("served", "privileged")
	figure := new(1.0)
	m.Inventory = func() status.Inventory {
		usage := status.Usage{Busy: figure, UsedBytes: figure, Celsius: figure, Watts: figure}
		return status.Inventory{Devices: []status.Device{{MemoryBytes: 1, Usage: usage, Holders: []status.Holder{{UsedBytes: figure}}}}}
	}
	page := httptest.NewRecorder()
	m.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return page.Body.String()
}

var (
	// firstSeries matches the name of a metric, and the labels of its first series.
	firstSeries = regexp.MustCompile(`# TYPE nri_nvidia_driver_(\w+) \w+\n\w+(?:\{(.*)\})?`)
	// labelValue also matches the whole of a histogram's own label.
	labelValue = regexp.MustCompile(`\ble="[^"]*"|="[^"]*"`)
	// metricInSource finds a new metric that scrape does not bring out.
	metricInSource = regexp.MustCompile(`(?:gauge\(|measured\(|counter\(|prefix \+ )"(\w+)"`)
)

func TestReferenceHasEachMetricWithItsLabels(t *testing.T) {
	documented, actual := map[string]string{}, map[string]string{}
	for _, row := range table(t, "reference.md", "Metrics")[1:] {
		for _, m := range code.FindAllStringSubmatch(row[0], -1) {
			name, labels, _ := strings.Cut(strings.TrimSuffix(m[1], "}"), "{")
			documented[name] = strings.Join(slices.Sorted(strings.SplitSeq(labels, ",")), ",")
		}
	}
	for _, m := range metricInSource.FindAllStringSubmatch(read(t, "../../internal/status/metrics.go"), -1) {
		actual[m[1]] = "its labels, once scrape shows it"
	}
	for _, m := range firstSeries.FindAllStringSubmatch(scrape(), -1) {
		actual[m[1]] = labelValue.ReplaceAllString(m[2], "")
	}
	requireSame(t, documented, actual)
}
