package status

// The chart's readiness probe is gRPC, as the kubelet shows the text of its error, and of an HTTP answer only the number.

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	grpcstatus "google.golang.org/grpc/status"
)

// rollout lets an update go on once this daemon does as well as any could on this node.
type rollout struct {
	health.UnimplementedHealthServer
	monitor *Monitor

	mutex sync.Mutex
	// excused is set if it has passed with a trouble that its predecessor had too.
	passed, excused bool
}

func (r *rollout) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if why := r.obstacle(); why != "" {
		return nil, grpcstatus.Error(codes.Unavailable, strings.ToValidUTF8(why, "?"))
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
}

func (r *rollout) obstacle() (why string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	driver, own := r.monitor.read()
	switch {
	case driver.Absent:
	case driver.Unready != "" && !own.Readiness.Reason.isTheNodes():
		why = own.Readiness.Message
	case own.unready() != "" && own.Readiness.Reason == RuntimeNotConnected:
		why = own.Readiness.Message
	default:
		why = cmp.Or(own.unready(), own.Overlooked)
	}
	switch {
	case r.excused, r.passed && why == "":
		return ""
	case why != "" && own.Readiness.Reason == Starting:
		return why
	}
	peers := r.monitor.Peers()
	doesBetter := func(peer *Report) bool {
		return (peer.Readiness.Reason.Serves() && !own.Readiness.Reason.Serves() && own.Readiness.Reason != Starting) ||
			(why != "" && peer.Link.Connected && !own.Link.Connected)
	}
	hasTheSame := func(peer *Report) bool {
		return peer.unready() == own.unready() && peer.Overlooked == own.Overlooked && peer.Readiness.Reason == own.Readiness.Reason
	}
	switch {
	case driver.PeerServes, slices.ContainsFunc(peers, doesBetter):
		return "another instance serves this node, and this one would not: " + cmp.Or(why, own.Readiness.Message)
	case why != "" && !slices.ContainsFunc(peers, hasTheSame):
		return why
	}
	r.passed, r.excused = true, why != ""
	return ""
}
