package standby

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/internal/rootfs/roottest"
)

func TestSuccessorKeepsTheNameAndNotTheSocket(t *testing.T) {
	t.Setenv(api.PluginSocketEnvVar, "3")
	t.Setenv(api.PluginIdxEnvVar, "42")
	env := self(t.Context(), "run").Env
	if slices.Contains(env, api.PluginSocketEnvVar+"=3") || !slices.Contains(env, api.PluginIdxEnvVar+"=42") {
		t.Errorf("got %v", env)
	}
}

// containerd reaps a plugin only with its next container.
func TestEndIsSeenBeforeTheProcessIsReaped(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	roottest.Must(t, child.Start())
	fd, err := unix.PidfdOpen(child.Process.Pid, 0)
	roottest.Must(t, err)
	defer unix.Close(fd)
	<-ended(int32(fd))
	if pid, err := unix.Wait4(child.Process.Pid, nil, unix.WNOHANG, nil); pid != child.Process.Pid {
		t.Errorf("it had not ended: %v", err)
	}
}
