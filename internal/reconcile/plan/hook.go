package plan

import (
	"cmp"
	"errors"
	"fmt"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
)

// ErrNoHook is what a dry run finds. Any other installs it.
var ErrNoHook = errors.New("the hook is missing or damaged")

// syncHook installs our hook, without which no container is served. The writer also gives it the stable names.
func (p *pass) syncHook() {
	seen := &p.seen
	install, link, allow := seen.Hook <= publish.HookBorrowed, seen.Hook == publish.HookUnlinked && seen.Writer, seen.HookNoexec
	if seen.StateErr != nil || (!install && !link && !allow) {
		return
	}
	err := p.schedule(PartHook, fmt.Sprint(install, link, allow), func(host Publisher) error {
		switch {
		case allow:
			return host.AllowHook()
		case install:
			return host.InstallHook()
		}
		return host.LinkHook()
	})
	switch {
	case allow && (err != nil || p.DryRun):
		err = &problem.Error{
			Cause: fmt.Sprintf("the hook cannot run, as %q is mounted noexec", p.StateDir),
			Fix:   "remount it with exec; a running plugin tries that by itself",
		}
	case p.DryRun:
		err = ErrNoHook
	}
	p.report(PartHook, err)
	if p.next.Err == nil && (seen.Hook == publish.HookMissing || allow) {
		p.next.Err = cmp.Or(err, ErrNotYet)
	}
}
