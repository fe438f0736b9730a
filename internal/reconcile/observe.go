package reconcile

import (
	"cmp"
	"fmt"

	"nri-nvidia-driver/internal/driver/layout"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/publish"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/state"
	"nri-nvidia-driver/pkg/discover"
)

func (n *Node) Published(driver plan.Driver) (seen plan.Published) {
	n.published.Reset()
	for _, name := range []string{".", state.HookDir, n.hook.Name, state.GenerationsDir, state.AnswerFile} {
		n.published.Path(n.Dir.Join(name))
	}
	n.published.Path(layout.OperatorRoot)
	n.published.Path(publish.OperatorTree)
	n.hookNoexec = publish.HookIsNoexec(n.runtimesView)

	ours, err := n.Specs.Ours(n.published.Path)
	if driver.Module != nil {
		foreign, foreignErr := n.Specs.Foreign(n.published.Path)
		seen.Specs, seen.ForeignErr = foreign, cannotRead("other programs' CDI specs", foreignErr)
		n.readNodes(&seen, driver.Module)
	}
	seen.Specs = append(seen.Specs, ours...)
	if err == nil && n.state != nil {
		err = n.readState(&seen, driver)
	}
	seen.StateErr = cmp.Or(n.stateErr, cannotRead("what is published", err))
	return seen
}

func cannotRead(what string, err error) error {
	if err == nil {
		return nil
	}
	return problem.Wrap(fmt.Errorf("cannot read %s: %w", what, err), rootfs.TransientFix)
}

func (n *Node) readNodes(seen *plan.Published, module *discover.Module) {
	n.published.Path("/dev/char")
	for _, node := range module.Nodes() {
		n.published.Path(node.Path)
		if publish.MissingPath(n.Dir.Host, node) != "" {
			seen.MissingNodes = append(seen.MissingNodes, node)
		}
	}
}

// readState has an error only where it could not look.
func (n *Node) readState(seen *plan.Published, driver plan.Driver) (err error) {
	published := n.publisher()
	seen.OurNodes, seen.HookNoexec = published.Nodes(), n.hookNoexec
	if seen.HookInstalled, seen.HookLinked, err = published.InspectHook(); err != nil {
		return err
	}
	if seen.OperatorRoot, err = publish.InspectOperatorRoot(n.Dir.Host); err != nil {
		return err
	}
	dirs, err := published.Generations()
	for _, dir := range dirs {
		g, err := n.readGeneration(dir, driver, seen.OperatorRoot)
		if rootfs.IsTransient(err) {
			return err
		}
		seen.Generations = append(seen.Generations, g)
	}
	return err
}

func (n *Node) readGeneration(dir string, driver plan.Driver, root publish.OperatorRoot) (g plan.Generation, err error) {
	published := n.publisher()
	g.Dir = dir
	if g.Record, err = published.Read(dir); err != nil || driver.Module == nil || !g.Record.Fits(driver.Module) {
		return g, err
	}
	for name := range g.Record.Binds {
		n.published.Path(dir + "/" + name)
	}
	if err := published.Check(g.Record); err != nil {
		return g, err
	}
	g.Usable, g.Outdated = true, published.Outdated(g.Record)
	if driver.Install != nil {
		g.Superseded, g.FilesErr = published.Supersedes(driver.Install, g.Record)
	}
	g.Shares = n.Driver.Shares(g.Record.Install.Root)
	g.StaleRelays = published.StaleRelays(g.Shares)
	if root.Tree == g.Record.TreeID {
		err = published.CheckExposed(g.Record)
		g.Exposed = err == nil
	}
	return g, err
}
