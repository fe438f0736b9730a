// Package deviceplugin hands out the node's GPUs through the kubelet's device plugin API. Package offer decides which.
//
// A kubelet that has just started rejects each GPU pod whose device no plugin has listed yet, and gives
// us about a tenth of a second. So its directory is watched, and nothing slow stands before a registration.
package deviceplugin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"nri-nvidia-driver/internal/kube/deviceplugin/offer"
	"nri-nvidia-driver/internal/kube/kubelet"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/discover"
)

const (
	pollInterval = time.Second
	// The kubelet's socket appears just before it listens.
	redialInterval = time.Millisecond
	// maxHastyRegistrations may follow each other at once, and then one a second.
	maxHastyRegistrations = 8
)

// Config is all that a Plugin reads and tells.
type Config struct {
	Settings func() offer.Settings
	Kubelet  kubelet.Kubelet
	// Dir is kubelet.PluginDir where this process can write it.
	Dir     string
	Runtime Runtime
	CDIDir  string
	// LoadModules must never block.
	LoadModules func([]discover.ModuleName)
	Monitor     *status.Monitor
	Log         logrus.FieldLogger
}

// Plugin keeps the kubelet's view in step with the latest outcome.
type Plugin struct {
	Config
	outcome atomic.Pointer[plan.Outcome]
	// cdiErr says why the runtime may not be given CDI devices.
	cdiErr atomic.Pointer[error]
	// offer is nil while we hand out nothing.
	offer atomic.Pointer[offer.Offer]
	// refused is set when the kubelet has asked for a device that we could not give.
	refused atomic.Bool
	wake    chan struct{}

	// mutex is held during a step, and guards the rest.
	mutex sync.Mutex
	// endpoints are by resource.
	endpoints map[string]*endpoint
	// registered is set if those are all that we should have.
	registered    bool
	registrations *rate.Limiter
	ledger        ledger
	rivalry       rivalry
}

func New(config Config) *Plugin {
	p := &Plugin{
		Config: config, wake: make(chan struct{}, 1), endpoints: map[string]*endpoint{},
		registrations: rate.NewLimiter(rate.Every(pollInterval), maxHastyRegistrations),
		ledger:        ledger{kubelet: config.Kubelet}, rivalry: rivalry{seen: map[kubelet.Rival]time.Time{}, displaced: map[string]time.Time{}},
	}
	p.cdiErr.Store(&errCDIUnknown)
	p.Monitor.SetDevicePlugin(status.DevicePlugin{Standby: true, Unready: status.StillLooking})
	return p
}

// Follow takes an outcome whose work is done, so that its CDI spec is in place.
func (p *Plugin) Follow(outcome *plan.Outcome) {
	p.outcome.Store(outcome)
	p.poke()
}

func (p *Plugin) poke() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// Run returns when ctx ends. The kubelet is still answered until HandOver.
func (p *Plugin) Run(ctx context.Context) {
	go p.watchRuntime(ctx)
	watcher, err := fsnotify.NewWatcher()
	var events <-chan fsnotify.Event
	var overflows <-chan error
	if err == nil {
		defer watcher.Close()
		events, overflows = watcher.Events, watcher.Errors
	} else {
		p.Log.WithError(err).Warn("a kubelet that starts may reject GPU pods, as we cannot watch for it; raise fs.inotify.max_user_instances")
	}
	var kubeletCame time.Time
	for ctx.Err() == nil {
		p.Monitor.Beat(status.DevicePluginLoop)
		if watcher != nil {
			// The directory may be yet to come, or be covered by a mount.
			_ = watcher.Add(p.Dir)
		}
		pause := pollInterval
		if err := p.step(ctx); errors.Is(err, errNoKubelet) && time.Since(kubeletCame) < pollInterval {
			pause = redialInterval
		}
		select {
		case event := <-events:
			if path.Base(event.Name) == kubeletSocket && event.Has(fsnotify.Create) {
				kubeletCame = time.Now()
			}
		case <-overflows:
		case <-p.wake:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// step returns why some resource is not registered that should be.
func (p *Plugin) step(ctx context.Context) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	outcome, cdiErr := p.outcome.Load(), *p.cdiErr.Load()
	if outcome == nil {
		return nil
	}
	report := status.DevicePlugin{Standby: !outcome.Allots}
	defer func() { p.Monitor.SetDevicePlugin(report) }()
	if cdiErr != nil && outcome.Idle == nil {
		report.Unready = cdiErr.Error()
	}
	if !outcome.Allots {
		p.withdraw()
		return nil
	}
	// No pod can ask for them, as none comes here before a GPU is healthy.
	p.LoadModules([]discover.ModuleName{discover.ModuleMain, discover.ModuleUVM})
	rivalErr := p.yieldToRivals(ctx)
	if errors.Is(cdiErr, errCDIIgnored) {
		p.withdraw()
		report.Faults = describe(cdiErr)
		return nil
	}
	err := p.serve(ctx, p.makeOffer(outcome, cdiErr, rivalErr))
	p.describeOffer(&report, outcome, cdiErr, err)
	if report.Yields = rivalErr != nil; report.Yields {
		report.Resources, report.Notes = nil, describe(rivalErr)
	}
	return err
}

func (p *Plugin) makeOffer(outcome *plan.Outcome, cdiErr, rivalErr error) *offer.Offer {
	maps.DeleteFunc(p.endpoints, func(_ string, e *endpoint) bool { return e.closeIfEnded() })
	if p.ledger.read(); len(p.endpoints) == 0 {
		p.ledger.meet()
	}
	node := offer.Node{
		Obstacle: cmp.Or(rivalErr, outcome.Unallottable, cdiErr, p.ledger.readErr), Unvetted: outcome.NVML.Unvetted,
		CanLimitMemory: outcome.Catalog != nil && outcome.Catalog.CanLimitMemory() && outcome.NVML.Withheld == nil,
		Holdings:       p.ledger.holdings, Returning: maps.Clone(p.ledger.returning),
	}
	if outcome.Module != nil && rivalErr == nil {
		node.GPUs = outcome.Module.GPUs
	}
	return offer.Make(p.Settings(), node)
}

// serve also keeps the resources that a rival leaves alone, with nothing in them, so that our pods can still restart.
func (p *Plugin) serve(ctx context.Context, current *offer.Offer) (err error) {
	p.offer.Store(current)
	for resource, e := range p.endpoints {
		e.list(current.List(resource), false)
	}
	missing := slices.DeleteFunc(current.Resources(), func(resource string) bool { return p.endpoints[resource] != nil || p.rivalry.has(resource) })
	if len(missing) > 0 {
		err = p.register(ctx, missing, current)
	}
	p.registered = err == nil
	if len(p.endpoints) > 0 && (p.refused.Swap(false) || (p.ledger.audit(ctx) && p.ledger.wantsRewrite())) {
		// Any list has the kubelet write its checkpoint.
		e := p.endpoints[slices.Min(slices.Collect(maps.Keys(p.endpoints)))]
		e.list(e.listed, true)
	}
	return err
}

// withdraw has the kubelet take all of our devices for unhealthy.
func (p *Plugin) withdraw() {
	p.offer.Store(nil)
	for _, e := range p.endpoints {
		e.close()
	}
	clear(p.endpoints)
	p.registered = false
}

func (p *Plugin) describeOffer(report *status.DevicePlugin, outcome *plan.Outcome, cdiErr, registerErr error) {
	current := p.offer.Load()
	for _, resource := range slices.Sorted(maps.Keys(p.endpoints)) {
		healthy, unhealthy := current.Count(resource)
		report.Resources = append(report.Resources, status.Resource{Name: resource, Healthy: healthy, Unhealthy: unhealthy})
	}
	report.Faults, report.Notes = describe(append([]error{p.ledger.readErr, p.ledger.auditErr}, current.Faults...)...), describe(current.Notes...)
	if outcome.Unallottable != nil && !errors.Is(outcome.Unallottable, plan.ErrNotYet) {
		report.Notes = append(report.Notes, problem.Of(problem.Extend(outcome.Unallottable, "so no GPU is offered")))
	}
	if registerErr != nil {
		report.Unready = registerErr.Error()
	}
	// At a boot we come before the kubelet, and may come before the runtime.
	if errors.Is(registerErr, errNoKubelet) {
		report.Notes = append(report.Notes, problem.Of(registerErr))
	} else if !errors.Is(cdiErr, errCDIUnknown) {
		report.Faults = append(report.Faults, describe(registerErr, cdiErr)...)
	}
}

func describe(errs ...error) (problems []problem.Error) {
	for _, err := range errs {
		if err != nil {
			problems = append(problems, problem.Of(err))
		}
	}
	return problems
}
