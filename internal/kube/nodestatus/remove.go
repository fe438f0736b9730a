package nodestatus

import (
	"context"
	"errors"
	"time"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/status"
)

// RemoveAll takes what one installation has written off each Node of the cluster, and returns their names.
func RemoveAll(ctx context.Context, api *kube.Client, by string) (cleaned []string, err error) {
	err = api.EachNode(ctx, func(node *kube.Node) error {
		if _, recorded := node.Metadata.Annotations[recordKey]; recorded && recordOf(node).By != by {
			return nil
		}
		condition, hasCondition := conditionPatch(node, status.Readiness{}, time.Now())
		metadata, hasRecord := metadataPatch(node, by, nil, "")
		// The first would outdate the second's version.
		condition.Metadata.ResourceVersion, metadata.Metadata.ResourceVersion = "", ""
		var err error
		if hasCondition {
			err = api.PatchNode(ctx, node.Metadata.Name, condition)
		}
		if hasRecord && err == nil {
			err = api.PatchNode(ctx, node.Metadata.Name, metadata)
		}
		if errors.Is(err, kube.ErrNoNode) {
			return nil
		}
		if err == nil && (hasCondition || hasRecord) {
			cleaned = append(cleaned, node.Metadata.Name)
		}
		return err
	})
	return cleaned, err
}
