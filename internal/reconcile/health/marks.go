package health

import (
	"slices"
	"time"

	"nri-nvidia-driver/internal/driver/xid"
	"nri-nvidia-driver/pkg/discover"
)

// maxMarks is far more than a node has devices.
const maxMarks = 1024

// read turns new lines into marks. Those that repeat one change nothing, so a flood sets off no work.
func (w *Watcher) read() {
	overrun := w.Kernel.Drain(func(sequence uint64, event xid.Event) {
		if sequence >= w.Next {
			w.Next = sequence + 1
			w.take(event)
		}
	})
	if overrun && time.Since(w.lastOverrun) > overrunPause {
		w.doubts, w.news, w.lastOverrun = true, true, time.Now()
	}
}

func (w *Watcher) take(event xid.Event) {
	// A verdict has a mark of its own, as the driver may take it back.
	same := slices.IndexFunc(w.Marks, func(m Mark) bool {
		return m.Place == event.Place && (m.Code == xid.Verdict) == (event.Code == xid.Verdict)
	})
	mark := Mark{Place: event.Place, Code: event.Code, Past: !w.following}
	switch {
	case event.Kind == xid.Unstarted && w.following && !w.ownQuery && time.Since(w.lastUnstarted) > unstartedPause:
		w.doubts, w.lastUnstarted = true, time.Now()
	case event.Kind == xid.Loaded && len(w.Marks) > 0:
		w.forget(func(Mark) bool { return true })
	case event.Kind == xid.Retracted && same >= 0:
		w.Marks = slices.Delete(w.Marks, same, same+1)
	case event.Kind == xid.Fatal && same < 0 && len(w.Marks) < maxMarks:
		w.Marks = append(w.Marks, mark)
	case event.Kind == xid.Fatal && same >= 0 && (w.Marks[same].Stopped || w.Marks[same].Absent || w.Marks[same].Past != mark.Past):
		w.Marks[same] = mark
	case event.Code == xid.OffTheBus && same >= 0 && w.Marks[same].Code != xid.OffTheBus:
		// It calls for more than the error that led to it.
		w.Marks[same] = mark
	default:
		return
	}
	w.news = true
}

// forget ends the marks of an earlier load. A card that is off the bus may be missing from the next, which probes before it logs its start.
func (w *Watcher) forget(isOld func(Mark) bool) {
	for i, mark := range w.Marks {
		if isOld(mark) && mark.Code == xid.OffTheBus {
			w.Marks[i] = Mark{Place: mark.Place, Code: mark.Code, Absent: true}
		}
	}
	w.Marks = slices.DeleteFunc(w.Marks, func(m Mark) bool { return isOld(m) && !m.Absent })
}

// withFaults gives each device its first error, which is the cause of the others.
func withFaults(module *discover.Module, marks []Mark) *discover.Module {
	if len(marks) == 0 {
		return module
	}
	marked := *module
	marked.GPUs = slices.Clone(module.GPUs)
	for _, mark := range slices.Backward(marks) {
		gpu := findGPU(&marked, mark.BusID)
		if mark.Absent && len(module.Unreadable) == 0 {
			marked.Lost = append(marked.Lost, mark.BusID)
		}
		if gpu == nil {
			continue
		}
		if mark.GPUInstance == xid.WholeGPU {
			gpu.Fault = mark.Code.String()
		}
		gpu.MIG = slices.Clone(gpu.MIG)
		for i, mig := range gpu.MIG {
			if mig.GPUInstance == mark.GPUInstance {
				gpu.MIG[i].Fault = mark.Code.String()
			}
		}
	}
	return &marked
}

func findGPU(module *discover.Module, busID string) *discover.GPU {
	if i := slices.IndexFunc(module.GPUs, func(gpu discover.GPU) bool { return gpu.BusID == busID }); i >= 0 {
		return &module.GPUs[i]
	}
	return nil
}

func findInstance(gpu *discover.GPU, gpuInstance int) *discover.MIGDevice {
	if i := slices.IndexFunc(gpu.MIG, func(mig discover.MIGDevice) bool { return mig.GPUInstance == gpuInstance }); i >= 0 {
		return &gpu.MIG[i]
	}
	return nil
}
