package plan

import (
	"maps"
	"time"

	"nri-nvidia-driver/internal/problem"
)

// retryInterval is the pause before the same work is done again.
const retryInterval = 2 * time.Second

var errUndone = &problem.Error{
	Cause: "what we publish does not last",
	Fix:   "stop whatever else changes the state directory, the CDI specs, /run/nvidia/driver or the GPUs' nodes",
}

// attempt is work on a part that is still not as we wish. A wish is any text that
// changes when what we want of the part does.
type attempt struct {
	wish     string
	at       time.Time
	repeated bool
	err      error
}

// takeResults starts this pass's record. An attempt that try does not carry over is forgotten.
func (p *pass) takeResults() {
	p.next.attempts, p.next.granted = map[Part]attempt{}, map[Part]string{}
	maps.Copy(p.next.granted, p.previous.granted)
	for part, err := range p.seen.Results {
		if err == nil {
			p.next.granted[part] = p.previous.attempts[part].wish
		}
	}
}

// try reports whether to work on a part now, and why the last attempt failed. A new
// wish is tried at once, and the same one again only after a pause.
func (p *pass) try(part Part, wish string) (now bool, failure error) {
	last, tried := p.previous.attempts[part]
	if !tried || last.wish != wish || p.Role == DryRun {
		p.next.attempts[part] = attempt{wish: wish, at: p.now}
		return true, nil
	}
	if err, ended := p.seen.Results[part]; ended {
		if last.err = err; err == nil && last.repeated {
			last.err = errUndone
		}
	}
	if again := last.at.Add(retryInterval); p.now.Before(again) {
		p.wakeAt(again)
	} else {
		now, last.at, last.repeated = true, p.now, true
	}
	p.next.attempts[part] = last
	return now, last.err
}

// tryAndReport is try for work that containers can do without.
func (p *pass) tryAndReport(part Part, wish string) bool {
	now, err := p.try(part, wish)
	p.report(part, err)
	return now
}

// leaveToPeer reports whether another daemon has replaced what we put there, and
// we have nothing new to put. So of two that disagree the later has its way, until it ends.
func (p *pass) leaveToPeer(part Part, wish string) bool {
	leave := p.seen.Peer && p.next.granted[part] == wish
	if leave {
		p.awaitPeer()
	}
	return leave
}

// awaitPeer looks again soon, as the end of another daemon changes no file.
func (p *pass) awaitPeer() { p.wakeAt(p.now.Add(retryInterval)) }
