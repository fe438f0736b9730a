// Package health marks the GPUs of which the kernel's log reports a fatal error, until they have been reset.
//
// A reset leaves no line in that log, and to keep asking NVML would make it fail. But the driver must stop
// a GPU for one, which shows in sysfs. So NVML is asked only after that, and its word ends the mark.
// Without persistence mode the driver also stops a GPU when its last user ends, so one that then starts cleanly is back.
package health

import (
	"slices"
	"time"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/driver/xid"
	"nri-nvidia-driver/internal/nvml"
	"nri-nvidia-driver/pkg/discover"
)

// These keep lines that were lost, and GPUs that did not start, from having NVML asked all the time.
const overrunPause, unstartedPause = 10 * time.Minute, time.Minute

// trialPause lets a reset end, and grows for a GPU that fails again each time that NVML starts it.
var trialPause = backoff.Policy{First: 5 * time.Second, Factor: 2, Longest: 10 * time.Minute}

// Kernel is what a Watcher reads of the host.
type Kernel interface {
	// Drain passes on the driver's events since its last call, and tells whether some may be lost.
	Drain(each func(sequence uint64, event xid.Event)) (overrun bool)
	// Run is a number that changes each time that the driver starts a GPU. It is 0 while that is stopped.
	Run(busID string) uint64
}

// NVML is who judges a GPU.
type NVML interface {
	Doubt(busID string, hasFailed bool, wait time.Duration)
	// Doubts is true from Doubt until NVML has found that GPU in order.
	Doubts(busID string) bool
	Asking() bool
}

// Mark is one fatal error.
type Mark struct {
	xid.Place
	Code xid.Code `json:"code"`
	// Run and Entry are the GPU's and the MIG instance's, as we first saw them after it.
	Run   uint64             `json:"run"`
	Entry discover.ProcEntry `json:"entry,omitzero"`
	// Stopped is set once that run has ended.
	Stopped bool `json:"stopped"`
	// Past is set for one from before our start. Its GPU may have been reset since.
	Past bool `json:"past"`
	// Absent is set for a card that is off the bus, and that holds only while the module does not list it.
	Absent bool `json:"absent"`

	// placed is set once its device has been looked up, and tried once NVML has been told to look.
	placed, tried bool
}

// Record is saved, as the log forgets old lines and knows of no recovery.
type Record struct {
	Load uint64 `json:"load"`
	// Next is the sequence number of the first line that is not accounted for.
	Next  uint64 `json:"next"`
	Marks []Mark `json:"marks"`
}

// Watcher is for one goroutine.
type Watcher struct {
	Kernel Kernel
	NVML   NVML
	Saved  interface {
		Load() *Record
		Save(*Record)
	}

	Record
	saved []Mark
	// following is set once the lines from before our start have been read, and news while Update has yet to see one.
	following, news bool
	// ownQuery is set if NVML ran at the last look. It starts GPUs too.
	ownQuery bool
	trials   map[string]int
	// doubts is set when the log gives a reason to look at the GPUs, and none to mark one.
	doubts                     bool
	lastOverrun, lastUnstarted time.Time
}

// Changed reads the log, and reports whether Update may have something new.
func (w *Watcher) Changed() bool {
	if !w.following {
		return false
	}
	w.read()
	return w.news || (!w.NVML.Asking() && slices.ContainsFunc(w.Marks, func(m Mark) bool { return m.placed && w.Kernel.Run(m.BusID) != m.Run }))
}

// Update returns the module with a Fault on each marked device.
func (w *Watcher) Update(module *discover.Module, status nvml.Status) *discover.Module {
	if module == nil {
		w.news = false
		return nil
	}
	w.followLoad(module.Load)
	w.read()
	w.following, w.news = true, false
	var kept []Mark
	for _, mark := range w.Marks {
		if w.review(&mark, module, status.Withheld == nil) {
			kept = append(kept, mark)
		}
	}
	for _, gpu := range module.GPUs {
		// Otherwise NVML is to be asked anyway, or not at all.
		if w.doubts && status.Answered && status.Err == nil && gpu.Fault == "" && !w.NVML.Doubts(gpu.BusID) {
			w.NVML.Doubt(gpu.BusID, false, trialPause.First)
		}
	}
	if w.Marks, w.doubts, w.ownQuery = kept, false, w.NVML.Asking(); !slices.Equal(w.Marks, w.saved) {
		w.saved = slices.Clone(w.Marks)
		w.Saved.Save(new(w.Record))
	}
	return withFaults(module, w.Marks)
}

// Asked is called when a query may have begun.
func (w *Watcher) Asked() { w.ownQuery = w.NVML.Asking() }

// followLoad forgets the marks of an earlier load, whose end the log may not show after a flood.
func (w *Watcher) followLoad(load uint64) {
	if w.following && load == w.Load {
		return
	}
	w.forget(func(m Mark) bool { return m.placed })
	if saved := w.Saved.Load(); saved != nil && saved.Load == load && !w.following {
		w.Record = *saved
		for i, mark := range w.Marks {
			w.Marks[i].placed = !mark.Absent
		}
		w.saved = slices.Clone(w.Marks)
	}
	w.Load, w.trials = load, map[string]int{}
}

// review brings a mark up to date, and is false once it is over.
func (w *Watcher) review(mark *Mark, module *discover.Module, canAsk bool) bool {
	gpu := findGPU(module, mark.BusID)
	switch {
	case gpu == nil && len(module.Unreadable) > 0:
		// One whose files block is still there.
		return true
	case gpu == nil:
		mark.Absent, mark.placed = mark.Code == xid.OffTheBus, false
		return mark.Absent
	case mark.Absent:
		// To bind a card again starts it afresh.
		return false
	}
	run, instance := w.Kernel.Run(mark.BusID), findInstance(gpu, mark.GPUInstance)
	if !mark.placed {
		mark.placed, mark.Run = true, run
		if instance != nil {
			mark.Entry = instance.Entry
		}
	}
	if mark.GPUInstance != xid.WholeGPU && len(module.Unreadable) == 0 && (instance == nil || !instance.Entry.Outlasts(mark.Entry)) {
		return false
	}
	if run != mark.Run && run != 0 && !w.ownQuery {
		// Somebody has started it again, so the last trial says nothing.
		mark.tried = false
		delete(w.trials, mark.BusID)
	}
	if (run != mark.Run || run == 0) && !mark.Stopped {
		mark.Stopped, mark.tried = true, false
	}
	mark.Run = run
	return !canAsk || !w.isCleared(mark, gpu)
}

func (w *Watcher) isCleared(mark *Mark, gpu *discover.GPU) bool {
	switch {
	case !mark.Stopped && !mark.Past:
	case !mark.tried:
		mark.tried = true
		w.trials[mark.BusID]++
		w.NVML.Doubt(mark.BusID, true, trialPause.After(w.trials[mark.BusID]))
	case w.NVML.Doubts(mark.BusID):
	case mark.Stopped || gpu.Cleared:
		delete(w.trials, mark.BusID)
		return true
	default:
		// An older driver answers for a GPU that still needs its reset.
		mark.Past = false
	}
	return false
}
