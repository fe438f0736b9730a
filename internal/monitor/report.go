package monitor

import (
	"sync"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/reconcile/plan"
	"nri-nvidia-driver/internal/status"
)

// Reporter logs and counts a failure once, however often it recurs.
type Reporter struct {
	monitor *Monitor
	log     logrus.FieldLogger

	mutex sync.Mutex
	last  map[plan.Part]string
}

// NewReporter returns a reporter that is safe for concurrent use.
func NewReporter(monitor *Monitor, log logrus.FieldLogger) *Reporter {
	return &Reporter{monitor: monitor, log: log, last: map[plan.Part]string{}}
}

// Report takes the latest result of a part. A nil error is success.
func (r *Reporter) Report(part plan.Part, err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	message := ""
	if err != nil {
		message = err.Error()
	}
	last, known := r.last[part]
	if known && last == message {
		return
	}
	r.last[part] = message
	r.monitor.setFailing(part, err != nil)
	if err != nil {
		r.log.WithField("part", part).Warn(message)
	} else if known {
		r.log.WithField("part", part).Info("no longer failing")
	}
}

// ReportAPI takes the result of a request to the Kubernetes API. That is no part which is failing
// or not: requests are rare, so the last one says little of now.
func (r *Reporter) ReportAPI(err error) {
	trouble := &status.Trouble{}
	if err != nil {
		parts := problem.Of(err)
		trouble.Cause, trouble.Fix = "Events and restarts are held up: "+parts.Cause, parts.Fix
		r.monitor.apiErrors.Inc()
	}
	if last := r.monitor.api.Swap(trouble); err != nil && (last == nil || last.Cause == "") {
		r.log.WithField("fix", trouble.Fix).Warn(trouble.Cause)
	}
}
