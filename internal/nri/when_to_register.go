package nri

// When not to register. containerd holds every container still from the moment that a plugin registers, and
// first waits for each that is stopping, for up to its whole grace period. The wait for stopping
// pods can go once containerd/containerd#14083 is fixed.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"nri-nvidia-driver/internal/kube"
	"nri-nvidia-driver/internal/kube/cri"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
)

const stoppingInterval = time.Second

// idle returns when the node has a use for us, or ctx ends.
func (c *Connector) idle(ctx context.Context) {
	if c.Idle() == nil {
		return
	}
	c.show(status.Link{Idle: true}, nil)
	c.OnReady()
	for ctx.Err() == nil && c.Idle() != nil {
		c.sleep(ctx, stoppingInterval/4)
	}
	c.show(status.Link{}, nil)
}

// awaitStopped returns once no pod is known to be stopping, or as soon as containers need us.
func (c *Connector) awaitStopped(ctx context.Context) {
	if c.IsStopping == nil || !c.CanWait() {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		for pod := c.findStopping(ctx); pod != nil; pod = c.findStopping(ctx) {
			c.awaitEnd(ctx, *pod)
		}
	}()
	for ctx.Err() == nil && c.CanWait() {
		c.sleep(ctx, redialInterval)
	}
	cancel()
	<-done
}

// findStopping asks the Kubernetes API, as neither CRI nor NRI shows a container that is stopping.
func (c *Connector) findStopping(ctx context.Context) *kube.Pod {
	live, _ := c.Runtime.Live(ctx)
	asked := map[string]bool{"": true}
	for _, container := range live {
		if !container.Running || asked[container.PodUID] {
			continue
		}
		asked[container.PodUID] = true
		pod := kube.Pod{Namespace: container.Namespace, Name: container.Pod, UID: container.PodUID}
		if stopping, err := c.IsStopping(ctx, pod); err != nil {
			return nil
		} else if stopping {
			return &pod
		}
	}
	return nil
}

func (c *Connector) awaitEnd(ctx context.Context, pod kube.Pod) {
	cause := fmt.Sprintf("we register once pod %q in namespace %q has stopped, as the runtime would start no container until then", pod.Name, pod.Namespace)
	c.Log.Info(cause)
	c.Monitor.SetLink(status.Link{Deferred: true, Trouble: problem.Error{Cause: cause, Fix: "wait out its grace period"}})
	defer c.Monitor.SetLink(status.Link{})
	for runs := true; runs && ctx.Err() == nil; {
		c.sleep(ctx, stoppingInterval)
		live, _ := c.Runtime.Live(ctx)
		runs = slices.ContainsFunc(live, func(container cri.Container) bool { return container.Running && container.PodUID == pod.UID })
	}
}
