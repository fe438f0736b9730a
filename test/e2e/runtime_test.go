//go:build node

package e2e

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"nri-nvidia-driver/test/node"
)

func TestRuntimeThatKeepsDroppingUsIsOneFailure(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		const socket = "/run/dropping.sock"
		listener, err := net.Listen("unix", socket)
		n.Must(err)
		var dropped atomic.Int32
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				conn.Close()
				dropped.Add(1)
			}
		}()
		plugin := n.Spawn(node.Binary, append(node.Listening, "--nri-socket", socket)...)
		n.Eventually("ten drops", func() bool { return dropped.Load() >= 10 })
		if log := plugin.Log(); strings.Count(log, "part=nri") != 1 {
			t.Fatalf("the log:\n%s", log)
		}
		n.AwaitMetric(`errors_total{part="nri"} 1`)
		n.Must(listener.Close())
		n.Link("/run/nri/nri.sock", socket)
		n.AwaitMetric(`failing{part="nri"} 0`)
	})
}

func TestCoreDoctorHoldsUpNoContainer(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		end := drain(n)
		n.Command(node.Binary, "doctor").OK("registered with the runtime")
		n.Plugin.Stop(syscall.SIGTERM)
		n.Command(node.Binary, "doctor").OK("the runtime listens")
		n.Run(node.Container{Script: "true"}).OK()

		// The daemon itself has to register, and can only say what it waits for.
		n.Plugin = n.Spawn(node.Binary)
		if os.Getenv("TEST_CONTAINERD") == "" {
			n.Plugin.Await("has yet to synchronize")
			n.Command(node.Binary, "doctor").Fails("grace period")
		}
		end()
		n.Plugin.Await("connected to the runtime")

		n.Must(n.Plugin.Process.Signal(syscall.SIGSTOP))
		n.Command(node.Binary, "doctor").Fails("it does not answer")
	})
}

func TestDoctorNamesAWrongSocket(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		n.Command(node.Binary, "doctor", "--nri-socket=/run/typo.sock").Fails("first check --nri-socket")
		n.Command(node.Binary, "doctor", "--nri-socket="+node.Socket).Fails("is no NRI socket")
		n.Command(node.Binary, "doctor", "--cri-socket=/run/typo.sock").OK("give --cri-socket the socket that the kubelet uses")
		n.Command(node.Binary, "doctor", "--cri-socket="+node.Socket).OK("the runtime answers")
	})
}

func TestLogThatNobodyReadsStopsNothing(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		reader, writer, err := os.Pipe()
		n.Must(err)
		n.Must(writer.SetWriteDeadline(time.Now().Add(time.Second)))
		for err == nil {
			_, err = writer.WriteString("full")
		}
		plugin := exec.Command(node.Binary, node.Listening...)
		plugin.Stderr = writer
		n.Must(plugin.Start())
		served := func() bool { return n.Run(node.Validator("nvidia-smi")).Code == 0 }
		n.Eventually("a served container", served)
		n.Containerd.Stop(syscall.SIGKILL)
		n.StartContainerd()
		n.Eventually("a served container after containerd's restart", served)
		n.Kernel.Unload()
		n.AwaitMetric("serving 0")
		n.Kernel.Load(node.Version)
		n.Eventually("a served container after a reload", served)

		n.Must(reader.Close())
		n.Run(node.Validator("nvidia-smi")).OK()
		n.Must(plugin.Process.Signal(syscall.SIGTERM))
		n.Must(plugin.Wait())
	})
}

// Only NRI 0.12.5 and later keep a plugin that was too slow.
func TestCoreContainerThatWeWereTooSlowForIsRefused(t *testing.T) {
	node.Test(t, node.Config{Flags: []string{"--nri-keep-connected"}}, func(n *node.Node) {
		n.Run(node.Workload("true")).OK()
		n.Must(n.Plugin.Process.Signal(syscall.SIGSTOP))
		late := n.Create(node.Workload(""))
		ordinary := n.Background(node.Container{})
		n.Must(n.Plugin.Process.Signal(syscall.SIGCONT))
		kept := os.Getenv("TEST_CONTAINERD") == "2.4"
		if !kept {
			n.Plugin.AwaitCount("connected to the runtime", 2)
		}
		requireRefusal(n, late)
		n.Exec(ordinary, "true").OK()
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
		if lost := strings.Contains(n.Plugin.Log(), "lost the runtime"); lost == kept {
			t.Errorf("dropped: %t", lost)
		}
	})
}
