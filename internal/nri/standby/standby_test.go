package standby

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/fixture/roottest"
)

// TestMain lets the test's program play each of the three processes.
func TestMain(m *testing.M) {
	switch os.Args[1] {
	case "runtime":
		plugin := exec.Command(os.Args[0], "run")
		plugin.Stderr, plugin.Env = os.Stderr, append(os.Environ(), api.PluginSocketEnvVar+"=3")
		_ = plugin.Start()
		time.Sleep(time.Minute)
	case Command:
		fmt.Fprintln(os.Stderr, Command, os.Getpid())
		_ = Run(context.Background())
	case "run":
		pair, config := Inherited(), []byte("first")
		if pair == nil {
			pair, _ = Launched("config")
		} else {
			config, _ = os.ReadFile(strings.TrimPrefix(os.Args[2], "--config="))
		}
		fmt.Fprintf(os.Stderr, "run,%s,socket=%s %d\n", config, os.Getenv(api.PluginSocketEnvVar), os.Getpid())
		log, _ := test.NewNullLogger()
		ctx, _ := pair.Keep(context.Background(), log)
		<-ctx.Done()
	default:
		os.Exit(m.Run())
	}
}

func TestEachReplacesTheOtherAndBothEndWithTheRuntime(t *testing.T) {
	runtime := exec.Command(os.Args[0], "runtime")
	output, err := runtime.StderrPipe()
	roottest.Must(t, errors.Join(err, runtime.Start()))
	defer runtime.Wait()         //nolint:errcheck // it is killed
	defer runtime.Process.Kill() //nolint:errcheck // it may have ended
	started := func(want string) (pid int) {
		var got string
		if _, err := fmt.Fscanln(output, &got, &pid); got != want {
			t.Fatalf("got %q, %v, want %q", got, err, want)
		}
		return pid
	}
	// The runtime does not reap the first, as containerd does so only with its next container.
	daemon, standby := started("run,first,socket=3"), started(Command)
	roottest.Must(t, unix.Kill(daemon, unix.SIGKILL))
	started("run,config,socket=")
	roottest.Must(t, unix.Kill(standby, unix.SIGKILL))
	started(Command)
	roottest.Must(t, runtime.Process.Kill())
	// The pipe ends with the last of them.
	if rest, err := io.ReadAll(output); err != nil || bytes.Contains(rest, []byte("run,")) {
		t.Errorf("got %q, %v", rest, err)
	}
	roottest.WantError(t, Run(t.Context()), "only for a plugin that containerd has started")
}
