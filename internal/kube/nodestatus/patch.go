package nodestatus

// What must change on a Node. Nothing here does I/O.

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
)

const (
	conditionType = "GPUReady"
	// recordKey is the annotation that says which labels are ours.
	recordKey = "nri-nvidia-driver/written"
	// DiscoveryKey is on each node that NVIDIA's feature discovery labels.
	DiscoveryKey = "nvidia.com/gfd.timestamp"
)

// record is what an installation has written. A label that has another value by now is somebody else's.
type record struct {
	By     string            `json:"by"`
	Labels map[string]string `json:"labels,omitempty"`
}

func recordOf(node *kube.Node) (written record) {
	_ = json.Unmarshal([]byte(node.Metadata.Annotations[recordKey]), &written)
	return written
}

// ConditionOf returns GPUReady, or the zero value.
func ConditionOf(node *kube.Node) kube.Condition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c kube.Condition) bool { return c.Type == conditionType }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return kube.Condition{}
}

func truthOf(reason status.Reason) string {
	switch {
	case reason.Serves():
		return "True"
	case reason == status.Starting, reason == stopped.Reason:
		return "Unknown"
	}
	return "False"
}

// conditionPatch is false if the Node says so already. An empty reason removes the condition.
func conditionPatch(node *kube.Node, wanted status.Readiness, now time.Time) (patch kube.NodePatch, needed bool) {
	shown, now := ConditionOf(node), now.UTC().Truncate(time.Second)
	next := kube.Condition{Type: conditionType, Directive: "delete"}
	if needed = shown.Type != ""; wanted.Reason != "" {
		next = kube.Condition{
			Type: conditionType, Status: truthOf(wanted.Reason), Reason: string(wanted.Reason), Message: kube.Clip(wanted.Message), Heartbeat: now, Transition: now,
		}
		if shown.Status == next.Status {
			next.Transition = shown.Transition
		}
		needed = shown.Status != next.Status || shown.Reason != next.Reason || shown.Message != next.Message
	}
	patch.Metadata.ResourceVersion, patch.Status.Conditions = node.Metadata.ResourceVersion, []kube.Condition{next}
	return patch, needed
}

// metadataPatch brings the labels and their record in line, and lifts a taint unless that is empty. With no labels at all, the record goes too.
func metadataPatch(node *kube.Node, by string, labels *Labels, taint string) (patch kube.NodePatch, needed bool) {
	shown, written := node.Metadata.Labels, recordOf(node)
	maps.DeleteFunc(written.Labels, func(key, value string) bool { current, has := shown[key]; return !has || current != value })
	wanted := map[string]string{}
	if _, discovered := shown[DiscoveryKey]; discovered {
		// It writes the same values, so they cannot be told from ours.
		written.Labels = nil
	} else if labels != nil {
		if labels.Partial {
			maps.Copy(wanted, written.Labels)
		}
		maps.Copy(wanted, labels.Values)
	}
	maps.DeleteFunc(wanted, func(key, _ string) bool {
		_, taken := shown[key]
		_, ours := written.Labels[key]
		return taken && !ours
	})

	changes := map[string]*string{}
	for key := range written.Labels {
		if _, stays := wanted[key]; !stays {
			changes[key] = nil
		}
	}
	for key, value := range wanted {
		if current, has := shown[key]; !has || current != value {
			changes[key] = &value
		}
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Labels = node.Metadata.ResourceVersion, changes

	text, _ := json.Marshal(record{by, wanted})
	if current, has := node.Metadata.Annotations[recordKey]; labels == nil && has {
		patch.Metadata.Annotations = map[string]*string{recordKey: nil}
	} else if labels != nil && current != string(text) {
		patch.Metadata.Annotations = map[string]*string{recordKey: new(string(text))}
	}
	isLifted := func(other map[string]json.RawMessage) bool { return string(other["key"]) == strconv.Quote(taint) }
	if slices.ContainsFunc(node.Spec.Taints, isLifted) {
		patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), isLifted)
	}
	return patch, len(changes) > 0 || patch.Metadata.Annotations != nil || patch.Spec.Taints != nil
}
