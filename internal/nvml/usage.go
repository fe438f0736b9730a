package nvml

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/nvml/probe"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/pkg/discover"
)

const (
	// sampleWait is how long a caller waits for a new sample, and maxSampleAge how old one it gets otherwise.
	sampleWait   = 3 * time.Second
	maxSampleAge = 2 * time.Minute
	maxHolders   = 64
)

var samplePause = backoff.Policy{First: 10 * time.Second, Factor: 2, Longest: 10 * time.Minute}

// Sampler measures the GPUs' use when somebody asks. It is safe for concurrent use.
type Sampler struct {
	Host    *rootfs.Root
	Lock    probe.Lock
	Timeout time.Duration
	// Ask is probe.Ask.
	Ask func(context.Context, probe.Request, probe.Lock, time.Duration) (*probe.Report, error)
	// Report is given each result.
	Report func(error)

	mutex   sync.Mutex
	module  *discover.Module
	library string
	quietAt time.Time
	// running is closed when the latest query has ended.
	running  chan struct{}
	cancel   context.CancelFunc
	due      time.Time
	failures int
	sample   map[string]probe.Usage
	taken    time.Time
}

// Follow takes what is served now, and ends a query that may be in somebody's way. library is empty while there is none.
func (s *Sampler) Follow(module *discover.Module, library string, status Status) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.module, s.library, s.quietAt = module, library, status.QuietAt; module == nil || status.Withheld != nil || status.Awaited {
		s.library = ""
	}
	if s.cancel != nil && !s.mayRun() {
		s.cancel()
	}
}

func (s *Sampler) mayRun() bool { return s.library != "" && !time.Now().Before(s.quietAt) }

// Sample returns the figures by bus ID, or none.
func (s *Sampler) Sample(ctx context.Context) map[string]probe.Usage {
	if running := s.start(ctx); running != nil {
		select {
		case <-running:
		case <-time.After(sampleWait):
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if time.Since(s.taken) > maxSampleAge {
		return nil
	}
	return s.sample
}

func (s *Sampler) start(ctx context.Context) (running chan struct{}) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.cancel != nil || time.Now().Before(s.due) {
		return s.running
	}
	request, err := s.request()
	if !s.mayRun() || !s.isHeld() || err != nil {
		s.sample = nil
		return nil
	}
	ctx, s.cancel = context.WithCancel(ctx)
	s.running = make(chan struct{})
	go func() {
		report, err := s.Ask(ctx, request, s.Lock, probe.Timeout(s.Timeout, len(request.GPUs)))
		s.finish(report, err, ctx.Err() != nil)
	}()
	return s.running
}

func (s *Sampler) finish(report *probe.Report, err error, yielded bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	defer close(s.running)
	s.cancel()
	if s.cancel, s.sample = nil, nil; err == nil {
		s.sample, s.taken, s.failures = report.Usage, time.Now(), 0
		s.Report(nil)
	} else if !yielded {
		s.failures++
		s.Report(problem.Wrap(problem.Extend(err, "so the GPUs' use is not measured"), probe.WhereToLook))
	}
	s.due = time.Now().Add(samplePause.After(s.failures))
}

// request leaves a faulty GPU alone, as it is about to be reset.
func (s *Sampler) request() (request probe.Request, err error) {
	if s.library == "" {
		return request, nil
	}
	request = probe.Request{Usage: true, GPUs: map[string]string{}, Nodes: map[string]uint64{}}
	for _, node := range s.module.NVMLNodes() {
		request.Nodes[node.Path] = unix.Mkdev(node.Major, node.Minor)
	}
	for _, gpu := range s.module.GPUs {
		if gpu.Fault == "" {
			request.GPUs[gpu.BusID] = gpu.Node.Path
		} else {
			delete(request.Nodes, gpu.Node.Path)
		}
	}
	request.Library, err = s.Host.RealPath(s.library)
	return request, err
}

// isHeld reports whether some program has the driver open. An unload would then fail anyway, and otherwise there is no use to measure.
func (s *Sampler) isHeld() bool {
	text, _ := s.Host.ReadFile("/sys/module/nvidia/refcnt", 64)
	references, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	modules, _ := s.Host.ReadDir("/sys/module/nvidia/holders", maxHolders)
	return references > len(modules)
}
