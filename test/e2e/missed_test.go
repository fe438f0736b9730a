//go:build node

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"nri-nvidia-driver/test/node"
)

func TestCoreMissedContainerIsReportedAndLeftRunning(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Background(node.Workload(""))
		n.Plugin.Stop(syscall.SIGTERM)
		n.Background(node.Container{Env: []string{"NVIDIA_VISIBLE_DEVICES=all"}})
		request := n.Request(node.Container{Namespace: "team", Devices: []string{"/dev/nvidia1"}, Command: []string{"sleep", "infinity"}})
		missed, err := n.Launch(request)
		n.Must(err)
		pod := request.GetSandboxConfig().GetMetadata().GetName()

		n.Command(node.Binary, "doctor").Fails(fmt.Sprintf(`kubectl delete pod --namespace "team" %q`, pod))
		plugin := n.StartPlugin(node.Listening...)
		plugin.Await("missed=1")
		plugin.Await("namespace=team pod=" + pod + " remedy=")
		n.AwaitMetric("missed_containers 1")
		n.AwaitMetric(fmt.Sprintf(`missed_container_info{container_name=%q,pod_name=%q,pod_namespace="team"} 1`, request.GetConfig().GetMetadata().GetName(), pod))
		n.Exec(missed, noDriver).OK()

		n.Remove(missed)
		n.AwaitMetric("missed_containers 0")
		n.Command(node.Binary, "doctor").OK()
	})
}

func TestContainersStartedAcrossARestartAreServedOrReported(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		const count, parallel, killAt, restartAt = 200, 4, 20, 50
		type launch struct {
			name, id string
			err      error
			served   bool
		}
		for range soak(1) {
			launches := make(chan launch, parallel)
			var done []launch
			var kept []string
			collect := func() {
				l := <-launches
				l.served = l.err == nil && n.Spec(l.id).Hooks != nil
				// Under cgroup v2 each running container takes one of root's 128 inotify
				// instances, so only those stay that the new plugin has to judge.
				if l.served && len(done) >= restartAt {
					n.Remove(l.id)
				} else if l.id != "" {
					kept = append(kept, l.id)
				}
				done = append(done, l)
			}
			for i := range count {
				if i >= parallel {
					collect()
				}
				switch i {
				case killAt:
					n.Plugin.Stop(syscall.SIGKILL)
				case restartAt:
					n.Plugin = n.Spawn(node.Binary)
				}
				workload := node.Workload("")
				workload.Command = []string{"sleep", "infinity"}
				request := n.Request(workload)
				go func() {
					id, err := n.Launch(request)
					launches <- launch{name: request.GetConfig().GetMetadata().GetName(), id: id, err: err}
				}()
			}
			for range parallel {
				collect()
			}
			n.Plugin.Await("connected to the runtime")
			outcomes := map[string]int{}
			for _, l := range done {
				if l.err != nil {
					// Its creation failed as the plugin died, so the kubelet would try again.
					outcomes["refused"]++
					continue
				}
				if reported := strings.Contains(n.Plugin.Log(), `away" container=`+l.name+" "); l.served == reported {
					t.Errorf("%s: served %t, reported %t", l.name, l.served, reported)
				}
				outcomes[fmt.Sprint("served: ", l.served)]++
			}
			if t.Log(outcomes); outcomes["served: true"] == 0 || outcomes["served: false"] == 0 || outcomes["refused"] > parallel {
				t.Error("the restart was not exercised")
			}
			for _, id := range kept {
				n.Remove(id)
			}
		}
	})
}

func TestCorePreInstalledPluginLeavesNoGap(t *testing.T) {
	install := func(n *node.Node) { n.PreInstall("trusted-namespace: [trusted]\nlog-file: /tmp/plugin.log\n") }
	node.Test(t, node.Config{NoPlugin: true, Prepare: install}, func(n *node.Node) {
		for range 2 {
			n.Run(asks(gpu1, "nvidia-smi")).OK(gpu1)
			n.Containerd.Stop(syscall.SIGKILL)
			n.StartContainerd()
		}
		n.Eventually("each plugin to end with its containerd", func() bool { return strings.Count(n.Read("/tmp/plugin.log"), "msg=stopped") == 2 })
	})
}

func TestContainerThatStartedBeforeTheDriverIsReportedOnceItComes(t *testing.T) {
	node.Test(t, node.Config{NoDriver: true, NoPlugin: true}, func(n *node.Node) {
		n.Background(node.Validator(""))
		plugin := n.StartPlugin(node.Listening...)
		n.Background(node.Validator(""))
		n.Run(node.Validator(noDriver)).OK()
		n.AwaitMetric("missed_containers 0")
		n.Kernel.Load(node.COS.Install(n, node.Version))
		n.AwaitMetric("missed_containers 2")
		plugin.AwaitCount("before there was one to give", 2)
	})
}

func TestDoctorFailsAPreInstalledPluginThatIsNotRunning(t *testing.T) {
	noHook := func(n *node.Node) { n.Copy(node.Binary, "/opt/nri/plugins/90-nri-nvidia-driver") }
	node.Test(t, node.Config{NoPlugin: true, Prepare: noHook}, func(n *node.Node) {
		n.Command(node.Binary, "doctor").Fails("is installed but is not running", "nri-nvidia-hook, which is missing")
	})
}

func TestPodThatRequiresThePluginWaitsForIt(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true, NRIValidator: true}, func(n *node.Node) {
		workload := node.Validator("nvidia-smi")
		workload.RequirePlugin = true
		n.Run(workload).Fails(`required plugin "nri-nvidia-driver" not present`)
		n.Run(node.Container{Script: "true"}).OK()
		n.StartPlugin()
		n.Run(workload).OK(gpu0)
	})
}
