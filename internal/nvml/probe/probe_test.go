package probe

import (
	"fmt"
	"testing"
	"time"

	"nri-nvidia-driver/test/fixture/roottest"
)

func TestTimeoutGrowsWithGPUs(t *testing.T) {
	if got := fmt.Sprint(Timeout(0, 0), Timeout(0, 8), Timeout(4*time.Second, 2)); got != "30s 1m22.5s 5s" {
		t.Errorf("got %s", got)
	}
}

func TestNoChildStartsWhileAnotherHoldsTheLock(t *testing.T) {
	request := Request{Library: t.TempDir() + "/absent.so"}
	unlock, _ := InProcess(t.Context())
	_, err := Ask(t.Context(), request, InProcess, time.Millisecond)
	roottest.WantError(t, err, "has not ended")
	unlock()
	for range 2 {
		_, err = Ask(t.Context(), request, InProcess, time.Minute)
		roottest.WantError(t, err, "NVML did not initialise")
	}
}
