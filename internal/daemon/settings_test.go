package daemon

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/problem"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestWhoGetsWhatFollowsTheConfigFile(t *testing.T) {
	const first = "shared-gpu-namespace: media\nserve-handler: nvidia\n"
	for _, c := range []struct{ flag, file, policy, trouble string }{
		{"", first, "{[] [] [media] [] [nvidia]}", ""},
		{"", "runtime-class-namespace: lab", "{[] [] [] [lab] []}", ""},
		{"", "", "{[] [] [] [] []}", ""},
		{"", "trusted-namespace: ops\nallow-device-class: gds", "{[ops] [gds] [] [] []}", ""},
		{"--trusted-namespace=own", "trusted-namespace: ops", "{[own] [] [] [] []}", ""},
		{"--trusted-namespace=", "trusted-namespace: ops", "{[] [] [] [] []}", ""},
		{"--nvml=off", first + "nvml: on", "{[] [] [media] [] [nvidia]}", ""},
		{"", "nvml: off", "{[] [] [] [] []}", "read only at the start"},
		{"", first + "shared: x", "{[] [] [] [] [nvidia]}", "grants nothing"},
		{"--trusted-namespace=own", "[", "{[own] [] [] [] [nvidia]}", "grants nothing"},
	} {
		file, cfg := New(t, Files{"c.yaml": first})+"/c.yaml", config.New()
		Must(t, cfg.Flags.Parse(strings.Fields(c.flag+" --config="+file)))
		Must(t, cfg.Load(nil))
		log, _ := test.NewNullLogger()
		live := &liveSettings{started: cfg, log: log}
		Must(t, os.WriteFile(file, []byte(c.file), 0o644))
		trouble := problem.Of(live.reread())
		if got := fmt.Sprint(live.policy()); got != c.policy || !strings.Contains(trouble.Cause, c.trouble) || (c.trouble == "") != (trouble.Fix == "") {
			t.Errorf("%+v: got %s and %+v", c, got, trouble)
		}
	}
}

func TestSettingsFromAPipeOrTheRuntimeStay(t *testing.T) {
	const text = "shared-gpu-namespace: media"
	reader, writer, err := os.Pipe()
	Must(t, err)
	defer reader.Close()
	fmt.Fprint(writer, text)
	writer.Close()
	piped := config.New()
	Must(t, piped.Load([]string{fmt.Sprint("NRI_NVIDIA_DRIVER_CONFIG=/proc/self/fd/", reader.Fd())}))
	handed, err := config.FromRuntime(text, nil)
	Must(t, err)
	for _, cfg := range []*config.Config{piped, handed} {
		live := &liveSettings{started: cfg}
		if err := live.reread(); err != nil || fmt.Sprint(live.policy().SharedGPUNamespaces) != "[media]" {
			t.Errorf("got %v, %v", live.policy(), err)
		}
	}
}
