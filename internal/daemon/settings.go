package daemon

import (
	"context"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"nri-nvidia-driver/internal/backoff"
	"nri-nvidia-driver/internal/config"
	"nri-nvidia-driver/internal/linux/rootfs"
	"nri-nvidia-driver/internal/problem"
	"nri-nvidia-driver/internal/status"
	"nri-nvidia-driver/pkg/inject"
)

const rereadInterval = 2 * time.Second

// liveSettings keeps who gets what in step with the config file. A host with no shell
// cannot restart us, and a grant that is gone from the file must not live on here.
type liveSettings struct {
	started *config.Config
	current atomic.Pointer[inject.Policy]
	monitor *status.Monitor
	log     logrus.FieldLogger
}

func (s *liveSettings) policy() inject.Policy {
	if changed := s.current.Load(); changed != nil {
		return *changed
	}
	return s.started.Policy
}

func (s *liveSettings) follow(ctx context.Context) {
	for backoff.Sleep(ctx, rereadInterval) {
		s.monitor.SetSettings(s.reread())
	}
}

func (s *liveSettings) reread() error {
	now, err := s.started.Reread()
	if rootfs.IsTransient(err) {
		return problem.Wrap(err, rootfs.TransientFix)
	}
	policy := now.Policy
	if err != nil {
		// It may have been meant to take a grant away. A handler is none, and its pods need their driver.
		policy = s.started.WithoutFile().Policy
		policy.ServedHandlers = s.policy().ServedHandlers
		err = &problem.Error{Cause: "the config file grants nothing, as it cannot be used: " + err.Error(), Fix: "correct it, or the plugin will not start again"}
	} else if !now.DiffersOnlyInPolicy(s.started) {
		err = &problem.Error{Cause: "the config file has a change that is read only at the start", Fix: "restart the plugin, or the node"}
	}
	if !reflect.DeepEqual(policy, s.policy()) {
		s.current.Store(&policy)
		s.log.WithFields(logrus.Fields{
			"trusted": policy.TrustedNamespaces, "shared": policy.SharedGPUNamespaces, "by-class": policy.RuntimeClassNamespaces,
			"classes": policy.AllowedClasses, "handlers": policy.ServedHandlers,
		}).Info("new containers get the changed settings")
	}
	return err
}
