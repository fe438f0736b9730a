package reconcile

import (
	"cmp"
	"fmt"
	"maps"
	"os"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
)

// Access is the caller's hold on the state directory.
type Access struct {
	// State is nil if there is none yet, or with Err.
	State *publish.State
	Err   error
	// Presence is a daemon's announcement there.
	Presence *os.File
}

// Published reads what is published, as it relates to a driver.
func (o *Observer) Published(access Access, driver plan.Driver) plan.Published {
	o.published.Reset()
	dir := o.Settings.StateDir
	hook, cdiHook := publish.HookPaths(dir)
	for _, written := range []string{
		dir, hook, cdiHook, publish.GenerationsPath(dir), publish.AnswerPath(dir), layout.OperatorRoot, publish.OperatorTree,
	} {
		o.published.Path(written)
	}
	o.hookNoexec = o.hookIsNoexec()
	seen := plan.Published{Peer: publish.OtherDaemon(o.Root, dir, access.Presence)}
	err := o.readSpecs(&seen, driver)
	if driver.Module != nil {
		o.readNodes(&seen, driver)
		seen.PeerServes = seen.Peer && publish.OtherDaemonServes(o.Root, dir, driver.Module)
	}
	if err == nil && access.State != nil {
		err = o.readState(&seen, access.State, driver)
	}
	seen.StateErr = cmp.Or(access.Err, cannotRead("what is published", err))
	return seen
}

func cannotRead(what string, err error) error {
	if err == nil {
		return nil
	}
	return problem.Wrap(fmt.Errorf("cannot read %s: %w", what, err), rootfs.TransientFix)
}

func (o *Observer) readSpecs(seen *plan.Published, driver plan.Driver) error {
	ours, err := o.Specs.Ours(o.published.Path)
	if err == nil && driver.Module != nil {
		if foreign, err := o.Specs.Foreign(o.published.Path); err == nil {
			seen.Specs = foreign
		} else {
			seen.ForeignErr = cannotRead("other programs' CDI specs", err)
		}
	}
	seen.Specs = append(seen.Specs, ours...)
	return err
}

func (o *Observer) readNodes(seen *plan.Published, driver plan.Driver) {
	o.published.Path("/dev/char")
	for _, node := range driver.Module.Nodes() {
		o.published.Path(node.Path)
		if publish.Lacks(o.Root, node) != "" {
			seen.LackedNodes = append(seen.LackedNodes, node)
		}
	}
}

// readState has an error only where it could not look.
func (o *Observer) readState(seen *plan.Published, state *publish.State, driver plan.Driver) (err error) {
	seen.OurNodes, seen.Answer, seen.HookNoexec = state.Nodes(), state.Answer(), o.hookNoexec
	if seen.HookPresent, err = state.HasHook(); err != nil {
		return err
	}
	if seen.OperatorRoot, err = publish.InspectOperatorRoot(o.Root); err != nil {
		return err
	}
	dirs, err := state.Generations()
	for _, dir := range dirs {
		g, err := o.readGeneration(state, dir, driver, seen.OperatorRoot)
		if rootfs.IsTransient(err) {
			return err
		}
		seen.Generations = append(seen.Generations, g)
	}
	return err
}

func (o *Observer) readGeneration(
	state *publish.State, dir string, driver plan.Driver, root publish.OperatorRoot,
) (g plan.Generation, err error) {
	g.Dir = dir
	if g.Record, err = state.Read(dir); err != nil || driver.Module == nil || !g.Record.Fits(driver.Module) {
		return g, err
	}
	o.published.Under(dir, maps.Keys(g.Record.Binds))
	if g.Damage = state.Check(g.Record); g.Damage != nil {
		return g, g.Damage
	}
	if driver.Install != nil {
		g.Files = state.Compare(driver.Install, g.Record)
	}
	g.Shares = o.Host.Shares(g.Record.Install.Root)
	g.StaleRelays = state.StaleRelays(g.Shares)
	if root.Tree == g.Record.TreeID {
		err = state.CheckExposed(g.Record)
		g.Exposed = err == nil
	}
	return g, err
}
