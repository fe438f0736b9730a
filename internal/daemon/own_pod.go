package daemon

import (
	"context"
	"os"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/kube"
)

var deletionPause = backoff.Policy{First: time.Second, Factor: 2, Longest: 10 * time.Minute}

// ownPod is zero unless we run in the pod of a chart with nodeStatus on.
func ownPod() kube.Pod {
	return kube.Pod{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME"), UID: os.Getenv("POD_UID")}
}

// deleteFailedPods clears up after the node's last shutdown, in which the kubelet rejects every new pod. Kubernetes replaces those of
// a DaemonSet with a surge at once, but deletes them ever more slowly, down to one in 15 minutes. Until then the node counts as not
// ready, and "helm upgrade --wait" fails.
func deleteFailedPods(ctx context.Context, api *kube.Client, node string, log logrus.FieldLogger) {
	namespace, labels := ownPod().Namespace, os.Getenv("POD_SELECTOR")
	if namespace == "" || labels == "" {
		return
	}
	for failures := 1; ; failures++ {
		err := api.DeleteFailedPods(ctx, namespace, labels, node)
		if err == nil || ctx.Err() != nil {
			return
		}
		// A refusal may pass too: an API server that has just started has yet to load its policies.
		log.WithError(err).Warn("cannot delete our failed pods on this node yet; if it has any, delete them for the DaemonSet to be ready")
		if !backoff.Sleep(ctx, deletionPause.After(failures)) {
			return
		}
	}
}
