package nri

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

// A Synchronize holds up every container on the node, and with large pods it fails or crashes containerd
// (containerd/nri#102 is the message limit). This can go once NRI carries specs of any size.

var syncRetry = backoff.Policy{First: time.Second, Factor: 4, Longest: 4 * time.Minute}

const (
	// crashWait follows a Synchronize that the runtime did not survive, for a reason that still holds.
	crashWait = 10 * time.Minute
	// After so many crashes in a row, we are the cause whatever we can measure.
	maxCrashes = 3
	// criTimeout is how long CRI may take to follow a new NRI socket.
	criTimeout      = 3 * time.Second
	recountInterval = 5 * time.Second

	// largeSpec is several times an ordinary container's.
	largeSpec = 100 << 10
	// These are NRI's limits on one message of a Synchronize.
	minMessageObjects, maxMessageBytes = 8, 4 << 20
	maxNamed                           = 3
)

// SyncBackoff is a run of failed Synchronize calls. It is saved, as a crashing runtime may start us again and again.
type SyncBackoff struct {
	Failures int       `json:"failures"`
	At       time.Time `json:"at"`
	// Crashes counts the last ones in a row that the runtime is not known to have survived.
	Crashes int `json:"crashes"`
	// Syncing is set while one more runs. It stays if we end with the runtime, or are killed.
	Syncing bool `json:"listing,omitempty"`
}

// failed returns b with one more failure.
func (b SyncBackoff) failed(crashed bool) SyncBackoff {
	if !crashed {
		return SyncBackoff{Failures: b.Failures + 1, At: time.Now()}
	}
	return SyncBackoff{Failures: b.Failures + 1, At: time.Now(), Crashes: b.Crashes + 1}
}

func (b SyncBackoff) retryAt(large []cri.Container) time.Time {
	// The sizes are estimates, and a crash may have another cause. Each further one leaves less doubt.
	if b.Crashes >= maxCrashes || b.Crashes*totalBytes(oneMessage(large)) > maxMessageBytes {
		return b.At.Add(crashWait)
	}
	return b.At.Add(syncRetry.After(b.Failures))
}

// oneMessage returns the largest containers that NRI could put into one.
func oneMessage(large []cri.Container) []cri.Container {
	return large[:min(len(large), minMessageObjects)]
}

func totalBytes(containers []cri.Container) (total int) {
	for _, c := range containers {
		total += c.Bytes
	}
	return total
}

func (c *Connector) loadBackoff() SyncBackoff {
	saved := cmp.Or(c.Saved.Load(), &SyncBackoff{})
	// The clock may have been set back.
	if saved.At.After(time.Now()) {
		saved.At = time.Now()
	}
	return *saved
}

func (c *Connector) saveBackoff(b SyncBackoff, syncing bool) {
	if b.Syncing = syncing; b.Failures > 0 || syncing {
		c.Saved.Save(&b)
	} else {
		c.Saved.Save(nil)
	}
}

// backOff returns when the wait is over, or something has changed that makes a try worth its cost.
func (c *Connector) backOff(ctx context.Context) {
	socket, large := c.Socket.Identity(), c.measure(ctx)
	retry, bulk := c.backoff.retryAt(large), totalBytes(large)
	c.failing = true
	c.showKeptOut(retry, large)
	for counted := time.Now(); ctx.Err() == nil && time.Now().Before(retry); c.sleep(ctx, redialInterval) {
		// After a crash the new socket is our own doing, and the next try would make another.
		if c.backoff.Crashes == 0 && c.Socket.Identity() != socket {
			return
		}
		if len(large) == 0 || time.Since(counted) < recountInterval {
			continue
		}
		counted = time.Now()
		// To see which remain is cheap. Once half are gone, measure again, as new ones may have replaced them.
		live, err := c.Runtime.Live(ctx)
		left := slices.DeleteFunc(slices.Clone(large), func(old cri.Container) bool {
			return !slices.ContainsFunc(live, func(other cri.Container) bool { return other.ID == old.ID })
		})
		if err == nil && totalBytes(left) <= totalBytes(large)/2 {
			if large = c.measure(ctx); totalBytes(large) <= bulk/2 && totalBytes(oneMessage(large)) <= maxMessageBytes/2 {
				return
			}
			c.showKeptOut(retry, large)
		}
	}
}

// measure returns the large containers, the largest first. It first waits for a runtime that is down.
func (c *Connector) measure(ctx context.Context) []cri.Container {
	defer debug.FreeOSMemory()
	for up := (time.Time{}); ; c.sleep(ctx, redialInterval) {
		large, err := c.Runtime.Larger(ctx, largeSpec)
		if err == nil || ctx.Err() != nil || (!up.IsZero() && time.Since(up) > criTimeout) {
			return large
		}
		if up.IsZero() && c.Socket.Listens(c.Socket.Identity()) {
			if c.backoff.Crashes == 0 {
				return nil
			}
			up = time.Now()
		}
	}
}

func (c *Connector) showKeptOut(retry time.Time, large []cri.Container) {
	trouble := &problem.Error{
		Cause: "the runtime failed to synchronize with us, so new containers get no driver",
		Fix:   "we try again, ever less often; if this lasts, give us more CPU and read the runtime's log",
	}
	if c.backoff.Crashes > 0 {
		trouble.Cause = "the runtime ended while it synchronized with us, so new containers get no driver"
	}
	link := status.Link{Retry: retry}
	var named []string
	for _, container := range oneMessage(large) {
		link.Large = append(link.Large, container.Large)
		named = append(named, fmt.Sprintf("%s (about %d KiB)", container.Names, container.Bytes>>10))
	}
	if len(large) > 0 {
		trouble.Cause += fmt.Sprintf(". Large pods keep us out: NRI cannot carry their %d containers, such as %s",
			len(large), strings.Join(named[:min(len(named), maxNamed)], ", "))
		trouble.Fix = "have their owners shrink their environment (less envFrom, enableServiceLinks: false) or delete those pods, and we are back in seconds"
	}
	c.show(link, trouble)
}
