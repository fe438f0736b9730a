package probe

import (
	"cmp"
	"time"
)

// DefaultTimeout is how long NVML may take for one GPU.
const DefaultTimeout = 30 * time.Second

// maxDoublings bounds the growth of the deadline.
const maxDoublings = 3

// Deadline returns how long a query may take. Without persistence each GPU needs
// seconds to initialise, and a query that is cut short has to start all over.
func Deadline(timeout time.Duration, gpus, earlierTimeouts int) time.Duration {
	timeout = cmp.Or(timeout, DefaultTimeout)
	return (timeout + timeout/4*time.Duration(max(gpus-1, 0))) << min(earlierTimeouts, maxDoublings)
}
