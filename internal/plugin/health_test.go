package plugin

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"nri-nvidia-driver/internal/monitor"
)

func TestSessionsThatDoNotLastAreOneFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlugin(io.Discard)
		log, lines := test.NewNullLogger()
		h := &health{plugin: p, reporter: monitor.NewReporter(p.monitor, log), trial: trialTime}
		for i, lasts := range []time.Duration{time.Second, 2 * time.Second, time.Second, time.Hour, time.Hour} {
			ended := make(chan error)
			time.AfterFunc(lasts, func() { ended <- errors.New(string(rune('a' + i))) })
			_, _ = p.Synchronize(t.Context(), nil, nil)
			h.follow(t.Context(), ended)
		}
		var got []logrus.Level
		for _, line := range lines.Entries {
			got = append(got, line.Level)
		}
		lost, back := logrus.WarnLevel, logrus.InfoLevel
		if want := []logrus.Level{lost, back, lost, back, lost}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestLaunchedPluginAnswersBeforeTheRuntimeGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &launchedPlugin{Plugin: newPlugin(io.Discard), config: make(chan string, 1), verdict: make(chan error, 1)}
		l.verdict <- nil
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := l.Configure(ctx, "text", "", ""); err != nil || ctx.Err() != nil || <-l.config != "text" {
			t.Errorf("got %v, and the call's time gives %v", err, ctx.Err())
		}
	})
}
