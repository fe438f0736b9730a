package nvml

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/pkg/discover"
	. "nri-nvidia-driver/test/fixture/roottest"
)

func TestSamplesAreRareAndYield(t *testing.T) {
	top := New(t, Files{"nvml": "", "sys/module/nvidia/refcnt": "2\n", "sys/module/nvidia/holders/nvidia_uvm": ""})
	host, err := rootfs.Open(top)
	Must(t, err)
	defer host.Close()
	synctest.Test(t, func(t *testing.T) {
		var queries atomic.Int32
		var hangs atomic.Bool
		s := &Sampler{Host: host, Report: func(err error) { Must(t, err) }}
		s.Ask = func(ctx context.Context, request probe.Request, _ probe.Lock, _ time.Duration) (*probe.Report, error) {
			if queries.Add(1); hangs.Load() {
				<-ctx.Done()
			}
			return &probe.Report{Usage: map[string]probe.Usage{fmt.Sprint(request.GPUs): {}}}, ctx.Err()
		}
		module := &discover.Module{GPUs: []discover.GPU{{BusID: "good"}, {BusID: "bad", Fault: "lost"}}}
		require := func(span time.Duration, wantQueries int32, measured bool) {
			t.Helper()
			var sample map[string]probe.Usage
			before := queries.Load()
			for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
				sample = s.Sample(t.Context())
			}
			if _, has := sample["map[good:]"]; has != measured || queries.Load()-before != wantQueries {
				t.Fatalf("got %v after %d queries", sample, queries.Load()-before)
			}
		}
		s.Follow(module, "/nvml", Status{})
		require(time.Minute, 6, true)
		hangs.Store(true)
		require(20*time.Second, 1, true)
		// A module has gone, and the others may follow.
		s.Follow(module, "/nvml", Status{QuietAt: time.Now().Add(time.Minute)})
		synctest.Wait()
		hangs.Store(false)
		require(time.Minute, 0, false)
		require(time.Second, 1, true)
		Files{"sys/module/nvidia/refcnt": "1\n"}.Write(t, top)
		require(time.Minute, 0, false)
	})
}
