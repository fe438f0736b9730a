package plan

import (
	"cmp"
	"time"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/pkg/discover"
)

// retryInterval is the pause before the same work is done again.
const retryInterval = 2 * time.Second

// Publisher changes the host. Package publish has the real one.
type Publisher interface {
	Build(publish.Generation) error
	Release(dir string) error
	InstallHook() error
	LinkHook() error
	AllowHook() error
	MakeNode(discover.Node) error
	RemoveNode(hostPath string) error
	UpdateRelay(publish.Relay) error
	Expose(*publish.Generation) error
	WriteSpec(kind string, content []byte) error
}

type Task struct {
	Part Part
	Do   func(Publisher) error
}

var errUndone = &problem.Error{
	Cause: "another process keeps undoing the plugin's changes",
	Fix:   "stop whatever else changes the state directory, the CDI specs, /run/nvidia/driver or the GPUs' nodes",
}

// attempt is a task after which its part is still not as desired.
type attempt struct {
	desired  string
	at       time.Time
	repeated bool
	err      error
}

// schedule adds a task, and returns why the last attempt at it failed. desired is any text that changes when
// the part's goal does. A new goal is tried at once, and the same one again only after a pause.
func (p *pass) schedule(part Part, desired string, do func(Publisher) error) error {
	last, tried := p.previous.attempts[part]
	due := !tried || last.desired != desired || p.DryRun
	if due {
		last = attempt{desired: desired, at: p.now}
	} else {
		if err, ended := p.seen.Results[part]; ended {
			last.err = err
			if err == nil && last.repeated {
				last.err = errUndone
			}
		}
		if again := last.at.Add(retryInterval); p.now.Before(again) {
			p.wakeAt(again)
		} else {
			due, last.at, last.repeated = true, p.now, true
		}
	}
	p.next.attempts[part] = last
	if due {
		p.next.Work = append(p.next.Work, Task{part, do})
	}
	return last.err
}

// ensure is schedule for work that containers can do without, so a failure is only reported.
func (p *pass) ensure(part Part, desired string, do func(Publisher) error) {
	p.report(part, p.schedule(part, desired, do))
}

// each does work for every item, even after a failure, and returns the first.
func each[T any](items []T, do func(T) error) (failure error) {
	for _, item := range items {
		failure = cmp.Or(failure, do(item))
	}
	return failure
}
