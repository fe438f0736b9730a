package nri

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const (
	firstWait, longestWait = time.Second, 2 * time.Minute
	// Listing large containers stalls the node for seconds, so wait longer. Deleting them ends the wait early.
	longestWaitIfLarge = 4 * time.Minute
	// crashWait follows a listing that the runtime did not survive, for a reason that still holds.
	crashWait = 10 * time.Minute
	// After so many crashes in a row, we are the cause whatever we can measure.
	maxCrashes = 3
	// criTimeout is how long CRI may take to follow a new NRI socket.
	criTimeout      = 3 * time.Second
	recountInterval = 5 * time.Second

	// largeSpec is several times an ordinary container's.
	largeSpec = 100 << 10
	// These are NRI's limits on a message of its listing.
	minMessageObjects, maxMessageBytes = 8, 4 << 20
	maxNamed                           = 3
)

// Runtime is the kubelet's, asked through CRI.
type Runtime interface {
	Larger(ctx context.Context, bytes int) ([]cri.Container, error)
	Remaining(ctx context.Context, known []cri.Container) ([]cri.Container, error)
	Running(ctx context.Context) ([]cri.Container, error)
	Config(ctx context.Context) (cri.Config, error)
	Several() bool
	KubeletsStartedLast() bool
}

// Memory outlives the process, which a crashing runtime may start again and again.
type Memory interface {
	Setback() []byte
	SaveSetback(content []byte) error
}

// setback is a run of listings that failed.
type setback struct {
	Failures int       `json:"failures"`
	At       time.Time `json:"at"`
	// Crashes counts the last ones in a row that the runtime is not known to have survived.
	Crashes int `json:"crashes"`
	// Listing is set while one more runs. It stays if we end with the runtime, or are killed.
	Listing bool `json:"listing,omitempty"`
}

func (s setback) listing() setback {
	s.Listing = true
	return s
}

// afterCrash is what holds if the runtime ends during one more listing.
func (s setback) afterCrash() setback {
	return setback{Failures: s.Failures + 1, Crashes: s.Crashes + 1}
}

func (s setback) dated() setback {
	s.At = time.Now()
	return s
}

// wait is the time from the last failure to the next try. large has the largest first.
func (s setback) wait(large []cri.Container) time.Duration {
	// The sizes are estimates, and a crash may have another cause. Each further one leaves less doubt.
	if s.Crashes >= maxCrashes || s.Crashes*worstMessage(large) > maxMessageBytes {
		return crashWait
	}
	longest := longestWait
	if len(large) > 0 {
		longest = longestWaitIfLarge
	}
	return min(firstWait<<(2*min(s.Failures-1, 8)), longest)
}

func worstMessage(large []cri.Container) int {
	return totalBytes(large[:min(len(large), minMessageObjects)])
}

func totalBytes(containers []cri.Container) (total int) {
	for _, c := range containers {
		total += c.Bytes
	}
	return total
}

func (c *Connector) recall() (s setback) {
	if json.Unmarshal(c.Memory.Setback(), &s) != nil || (s.Failures <= 0 && !s.Listing) {
		return setback{}
	}
	// The clock may have been set back.
	if s.At.After(time.Now()) {
		return s.dated()
	}
	return s
}

// remember does its best. Without a state directory, each new process has one more try.
func (c *Connector) remember(s setback) {
	var content []byte
	if s.Failures > 0 || s.Listing {
		content, _ = json.Marshal(s)
	}
	_ = c.Memory.SaveSetback(content)
}

// backOff returns when the wait is over, or something has changed that makes a try worth its cost.
func (c *Connector) backOff(ctx context.Context) {
	socket := c.Socket.Identity()
	large := c.measure(ctx)
	retry := c.setback.At.Add(c.setback.wait(large))
	c.failing = true
	c.showKeptOut(retry, large)
	bulk := totalBytes(large)
	for counted := time.Now(); ctx.Err() == nil && time.Now().Before(retry); c.sleep(ctx, redialInterval) {
		// After a crash the new socket is our own doing, and the next try would make another.
		if c.setback.Crashes == 0 && c.Socket.Identity() != socket {
			return
		}
		if len(large) == 0 || time.Since(counted) < recountInterval {
			continue
		}
		// Checking which remain is cheap. Once half are gone, measure again, as new ones may have replaced them.
		if left, err := c.Runtime.Remaining(ctx, large); err == nil && totalBytes(left) <= totalBytes(large)/2 {
			if large = c.measure(ctx); totalBytes(large) <= bulk/2 && worstMessage(large) <= maxMessageBytes/2 {
				return
			}
			c.showKeptOut(retry, large)
		}
		counted = time.Now()
	}
}

func (c *Connector) showKeptOut(retry time.Time, large []cri.Container) {
	link := status.Link{Retry: retry}
	for _, container := range large[:min(len(large), minMessageObjects)] {
		link.Large = append(link.Large, container.Large)
	}
	c.show(link, c.setback.explain(large))
}

// measure first waits for a runtime that is down.
func (c *Connector) measure(ctx context.Context) []cri.Container {
	defer debug.FreeOSMemory()
	for up := (time.Time{}); ; c.sleep(ctx, redialInterval) {
		large, err := c.Runtime.Larger(ctx, largeSpec)
		if err == nil || ctx.Err() != nil || (!up.IsZero() && time.Since(up) > criTimeout) {
			return large
		}
		if up.IsZero() && c.Socket.Listens(c.Socket.Identity()) {
			if up = time.Now(); c.setback.Crashes == 0 {
				return nil
			}
		}
	}
}

func (s setback) explain(large []cri.Container) error {
	cause := "the runtime failed to list its containers for us"
	if s.Crashes > 0 {
		cause = "the runtime ended while it listed its containers for us"
	}
	cause += ", so new ones get no driver"
	if len(large) == 0 {
		return &problem.Error{
			Cause: cause,
			Fix:   "we try again, ever less often; if this lasts, give us more CPU and read the runtime's log",
		}
	}
	var named []string
	for _, c := range large[:min(len(large), maxNamed)] {
		named = append(named, fmt.Sprintf("%s (about %d KiB)", c.Names, c.Bytes>>10))
	}
	return &problem.Error{
		Cause: fmt.Sprintf("%s. Large pods keep us out: NRI cannot carry their %d containers, such as %s",
			cause, len(large), strings.Join(named, ", ")),
		Fix: "have their owners shrink their environment (less envFrom, enableServiceLinks: false) or delete those pods, and we are back in seconds",
	}
}
