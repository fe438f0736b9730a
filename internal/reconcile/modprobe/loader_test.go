package modprobe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// host is a kernel, its modprobe and the state directory.
type host struct {
	module  *discover.Module
	loads   uint64
	failure error
	calls   []discover.ModuleName
	saved   *History
}

func (h *host) Load() *History      { return h.saved }
func (h *host) Save(saved *History) { h.saved = saved }

func (h *host) insert(name discover.ModuleName) {
	if h.module == nil {
		h.loads++
		h.module = &discover.Module{Load: h.loads}
	}
	h.module.UVM = h.module.UVM || name == discover.ModuleUVM
}

func (h *host) run(_ context.Context, _ discover.Modprobe, name discover.ModuleName) error {
	if h.calls = append(h.calls, name); h.failure == nil {
		h.insert(name)
	}
	return h.failure
}

func TestModulesAreLoadedOnDemandAndNoUnloadIsUndone(t *testing.T) {
	for story, want := range map[string]string{
		"look look":                              "[] ",
		"demand look look":                       "[nvidia nvidia_uvm] loaded",
		"insert look demand look look":           "[nvidia_uvm] loaded",
		"insert-uvm look remove-uvm demand look": "[] one of NVIDIA's",
		"insert-uvm look remove-uvm look hour restart look demand look": "[] one of NVIDIA's",
		// The container comes before the poll has shown the unload.
		"insert look remove demand look look":                      "[] one of NVIDIA's",
		"transit look settle look demand look":                     "[] one of NVIDIA's",
		"insert look remove demand blind look":                     "[] one of NVIDIA's",
		"insert-uvm look remove look insert look demand look look": "[nvidia_uvm] loaded",
		"insert look demand look remove-uvm look hour demand look": "[nvidia_uvm] modprobe has succeeded",
		"insert-uvm look remove-uvm look graphics look":            "[] one of NVIDIA's",
		"insert look break graphics look look":                     "[nvidia_uvm nvidia_modeset] rejected",
		"break demand look look demand look look":                  "[nvidia] rejected",
		"break demand look look mend hour look":                    "[nvidia] rejected",
		"break demand look look mend hour demand look look":        "[nvidia nvidia nvidia_uvm] loaded",
	} {
		synctest.Test(t, func(t *testing.T) {
			h, inTransit := &host{}, false
			log, _ := test.NewNullLogger()
			var l *Loader
			var status Status
			for word := range strings.FieldsSeq("restart look " + story) {
				switch word {
				case "restart":
					l = &Loader{Run: h.run, Saved: h}
				case "look", "blind":
					if l.Collect(); word == "look" {
						status = l.Update(h.module, inTransit, discover.Modprobe{Generic: "/sbin/modprobe"})
					}
					l.Start(t.Context(), log)
					synctest.Wait()
				case "demand":
					l.Demand([]discover.ModuleName{discover.ModuleUVM, discover.ModuleMain})
				case "graphics":
					l.Demand(discover.ModuleNames())
				case "insert":
					h.insert(discover.ModuleMain)
				case "insert-uvm":
					h.insert(discover.ModuleUVM)
				case "remove":
					h.module = nil
				case "remove-uvm":
					h.module.UVM = false
				case "transit", "settle":
					inTransit = word == "transit"
				case "break":
					h.failure = errors.New("rejected")
				case "mend":
					h.failure = nil
				case "hour":
					time.Sleep(time.Hour)
				}
			}
			got := fmt.Sprint(h.calls, " loaded")
			if obstacle, missing := status.Missing[discover.ModuleUVM]; missing {
				got = fmt.Sprint(h.calls, " ", problem.Of(obstacle).Cause)
			}
			if !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %q, want %q", story, got, want)
			}
		})
	}
}
