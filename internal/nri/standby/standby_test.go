package standby

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sys/unix"

	"nri-nvidia-driver/test/fixture/roottest"
)

func TestSuccessorKeepsTheNameAndNotTheSocket(t *testing.T) {
	t.Setenv(api.PluginSocketEnvVar, "3")
	t.Setenv(api.PluginIdxEnvVar, "42")
	env := new(Pair).command("run", nil).Env
	if slices.Contains(env, api.PluginSocketEnvVar+"=3") || !slices.Contains(env, api.PluginIdxEnvVar+"=42") {
		t.Errorf("got %v", env)
	}
}

// containerd reaps a plugin only with its next container.
func TestEndIsSeenBeforeTheProcessIsReaped(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	roottest.Must(t, child.Start())
	process, err := openProcess(child.Process.Pid)
	roottest.Must(t, err)
	defer process.Close()
	<-ended(process)
	if pid, err := unix.Wait4(child.Process.Pid, nil, unix.WNOHANG, nil); pid != child.Process.Pid {
		t.Errorf("it had not ended: %v", err)
	}
}
