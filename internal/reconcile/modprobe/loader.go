// Package modprobe has the host load a kernel module that a container needs, as NVIDIA's toolkit does.
//
// It never undoes an unload: whoever took a module away may be about to install another. So while
// one that has been seen is missing, none is loaded. A new load of the main one starts afresh.
// A load that began before the unload is finished, though.
//
// Device nodes cannot be added to a running container. So its creation fails while a module
// loads, and the kubelet tries again.
package modprobe

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

// retryInterval is the pause before a container's need leads to another try.
const retryInterval = time.Minute

var (
	errUnloaded  = &problem.Error{Cause: "one of NVIDIA's modules has been unloaded, which the plugin never undoes", Fix: "load it on the host, or reboot the node"}
	errNoProgram = &problem.Error{Cause: "the host has no modprobe, or no such module for its kernel", Fix: "load it on the host"}
)

// History is what the daemons of a state directory have seen and tried.
type History struct {
	// Load is that of the main module, to which the entries of the others belong.
	Load    uint64                        `json:"load"`
	Modules map[discover.ModuleName]Entry `json:"modules"`
}

// Entry is the past of one module.
type Entry struct {
	Seen bool `json:"seen,omitempty"`
	// Failure says why the try at the Unix time FailedAt did not load it.
	Failure  string `json:"failure,omitempty"`
	FailedAt int64  `json:"failedAt,omitempty"`
}

// Status is what containers can expect.
type Status struct {
	// Missing has each module that is not loaded. Its error says why to wait for it is of no use.
	Missing map[discover.ModuleName]error
	// Requested is set if the main module comes, or has come, at our request.
	Requested bool
}

// Loader is for one goroutine, but any may call Demand. The zero value loads nothing.
type Loader struct {
	// Withheld says why no module is loaded at all.
	Withheld error
	Run      func(context.Context, discover.Modprobe, discover.ModuleName) error
	// Saved may be nil.
	Saved interface {
		Load() *History
		Save(*History)
	}
	// Wake is signalled after a demand and at the end of a try. It needs a buffer.
	Wake chan struct{}

	history  History
	programs discover.Modprobe
	// fresh is set if the host has been read since Collect. An older view could miss an unload.
	fresh     bool
	requested bool
	// results is set while a try runs, and ended has its outcome until the host has been read again.
	results chan map[discover.ModuleName]error
	ended   map[discover.ModuleName]error

	mutex sync.Mutex
	// allowed has the time from which each module may be loaded.
	allowed  map[discover.ModuleName]time.Time
	demanded []discover.ModuleName
}

// Demand asks for modules, and never waits.
func (l *Loader) Demand(names []discover.ModuleName) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for _, name := range names {
		if l.isAllowed(name) && !slices.Contains(l.demanded, name) {
			l.demanded = append(l.demanded, name)
			l.wake()
		}
	}
}

// isAllowed needs the mutex.
func (l *Loader) isAllowed(name discover.ModuleName) bool {
	from, ever := l.allowed[name]
	return ever && !time.Now().Before(from)
}

func (l *Loader) wake() {
	select {
	case l.Wake <- struct{}{}:
	default:
	}
}

// Collect takes the result of a try that has ended. Call it before reading the host.
func (l *Loader) Collect() {
	l.fresh = false
	select {
	case l.ended = <-l.results:
		l.results = nil
	default:
	}
}

// Update takes the host as it is now. inTransit is set while the main module is being loaded or unloaded.
func (l *Loader) Update(module *discover.Module, inTransit bool, programs discover.Modprobe) Status {
	l.requested = l.requested && (module != nil || l.results != nil)
	status := Status{Missing: map[discover.ModuleName]error{}, Requested: l.requested}
	l.programs, l.fresh = programs, true
	l.record(module, inTransit && l.results == nil)

	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.allowed = map[discover.ModuleName]time.Time{}
	// The rest may be about to follow, and any that we loaded would hold the main one.
	unloading := slices.ContainsFunc(discover.ModuleNames(), func(name discover.ModuleName) bool {
		return !module.Has(name) && l.history.Modules[name] == Entry{Seen: true}
	})
	for _, name := range discover.ModuleNames() {
		if module.Has(name) {
			continue
		}
		entry := l.history.Modules[name]
		if unloading {
			entry = Entry{Seen: true}
		} else if module == nil {
			// To load any other would bring the main one along.
			entry = l.history.Modules[discover.ModuleMain]
		}
		if status.Missing[name] = l.obstacle(entry); status.Missing[name] == nil {
			l.allowed[name] = time.Time{}
		} else if entry.Failure != "" && !entry.Seen && l.Withheld == nil {
			l.allowed[name] = time.Unix(entry.FailedAt, 0).Add(retryInterval)
		}
	}
	return status
}

func (l *Loader) obstacle(entry Entry) error {
	switch {
	case l.Withheld != nil:
		return l.Withheld
	case entry.Failure != "":
		return &problem.Error{Cause: entry.Failure, Fix: "fix that, or load it on the host"}
	case entry.Seen:
		return errUnloaded
	case l.programs.Generic == "" && l.programs.NVIDIA == "":
		return errNoProgram
	}
	return nil
}

// record brings the history up to date, and shares it.
func (l *Loader) record(module *discover.Module, mainSeen bool) {
	var saved *History
	if l.Saved != nil {
		if saved = l.Saved.Load(); saved != nil {
			l.history = *saved
		}
	}
	now := History{Load: l.history.Load, Modules: map[discover.ModuleName]Entry{}}
	if module == nil || module.Load == now.Load {
		maps.Copy(now.Modules, l.history.Modules)
	} else {
		now.Load = module.Load
	}
	for _, name := range discover.ModuleNames() {
		switch err, tried := l.ended[name]; {
		case module.Has(name), name == discover.ModuleMain && mainSeen:
			now.Modules[name] = Entry{Seen: true}
		case err != nil:
			now.Modules[name] = Entry{Failure: err.Error(), FailedAt: time.Now().Unix()}
		case tried:
			now.Modules[name] = Entry{Seen: true, Failure: "modprobe has succeeded to no effect, or it was unloaded at once"}
		}
	}
	l.history, l.ended = now, nil
	if l.Saved != nil && len(now.Modules) > 0 && !reflect.DeepEqual(saved, &now) {
		l.Saved.Save(&now)
	}
}

// Start begins to load what is demanded and, by the last Update, still allowed.
func (l *Loader) Start(ctx context.Context, log logrus.FieldLogger) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.results != nil || !l.fresh {
		return
	}
	due := slices.DeleteFunc(discover.ModuleNames(), func(name discover.ModuleName) bool {
		return !slices.Contains(l.demanded, name) || !l.isAllowed(name)
	})
	if l.demanded = nil; len(due) == 0 {
		return
	}
	results, programs := make(chan map[discover.ModuleName]error, 1), l.programs
	l.results, l.requested = results, l.requested || due[0] == discover.ModuleMain
	go func() {
		ended := map[discover.ModuleName]error{}
		for _, name := range due {
			log.WithField("module", name).Info("loading a kernel module that a container needs")
			if ended[name] = l.Run(ctx, programs, name); ended[name] != nil {
				log.WithField("module", name).Warn(fmt.Sprint("it was not loaded, as ", ended[name]))
			}
			if ended[discover.ModuleMain] != nil {
				break
			}
		}
		// A try that our own end has cut short says nothing of the host.
		if ctx.Err() == nil {
			results <- ended
			l.wake()
		}
	}()
}
