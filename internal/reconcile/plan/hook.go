package plan

import (
	"cmp"
	"fmt"

	"nri-nvidia-driver/internal/problem"
)

// provideHook installs our own hook once, and after that only in place of a damaged
// one, or two releases would take turns. No container is served without one.
func (p *pass) provideHook() {
	seen, next := &p.seen, &p.next
	if err, ended := seen.Results[PartHook]; ended && err == nil {
		next.hookInstalled = true
	}
	install := !seen.HookPresent || !next.hookInstalled
	if seen.StateErr != nil || (!install && !seen.HookNoexec) {
		return
	}
	now, err := p.try(PartHook, fmt.Sprint(install, seen.HookNoexec))
	if now {
		next.Work.InstallHook, next.Work.AllowHook = install, seen.HookNoexec
	}
	switch {
	case seen.HookNoexec && (err != nil || p.Role == DryRun):
		err = &problem.Error{
			Cause: fmt.Sprintf("the hook cannot run, as %q is mounted noexec", p.StateDir),
			Fix:   "remount it with exec; a running plugin tries to mend this by itself",
		}
	case !seen.HookPresent && p.Role == DryRun:
		err = &problem.Error{
			Cause: "the hook is missing or damaged",
			Fix:   "start nri-nvidia-driver, or run its cdi generate",
		}
	}
	p.report(PartHook, err)
	if next.Err == nil && (!seen.HookPresent || seen.HookNoexec) {
		next.Err = cmp.Or(err, ErrNotYet)
	}
}
