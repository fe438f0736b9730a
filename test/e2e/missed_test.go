//go:build node

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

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

		n.Command(node.Binary, "doctor").OK("only a running plugin can tell which lack their driver")
		plugin := n.StartPlugin(node.Listening...)
		plugin.Await("namespace=team pod=" + pod + " remedy=")
		n.AwaitMetric("missed_containers 1")
		n.AwaitMetric(fmt.Sprintf(`missed_container_info{container_name=%q,pod_name=%q,pod_namespace="team"} 1`, request.GetConfig().GetMetadata().GetName(), pod))
		n.Command(node.Binary, "doctor").Fails(fmt.Sprintf(`kubectl delete pod --namespace "team" %q`, pod), "--restart-missed is off")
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
		for range node.Soak(1) {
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
				reported := func() bool { return strings.Contains(n.Plugin.Log(), `settings" container=`+l.name+" ") }
				switch {
				case l.err != nil:
					// It was made as the plugin died or came back, so the kubelet would try again.
					outcomes["refused"]++
				case l.served:
					outcomes["served"]++
				default:
					outcomes["reported"]++
					n.Eventually("the report on "+l.name, reported)
				}
			}
			if count := strings.Count(n.Plugin.Log(), `settings" container=`); count != outcomes["reported"] {
				t.Errorf("%d containers were reported", count)
			}
			if t.Log(outcomes); outcomes["served"] == 0 || outcomes["reported"] == 0 || outcomes["refused"] > 2*parallel {
				t.Error("the restart was not exercised")
			}
			for _, id := range kept {
				n.Remove(id)
			}
		}
	})
}

// requireRefusal starts a container that was created without us. CRI-O ignores a refusal, so there it must be reported.
func requireRefusal(n *node.Node, id string) {
	n.Helper()
	err := n.Begin(id)
	if node.OnCRIO() {
		n.Must(err)
		n.Eventually("doctor to name it", func() bool { return strings.Contains(doctor(n).Output, "was created without the driver") })
		n.Remove(id)
	} else if !strings.Contains(fmt.Sprint(err), "created without the driver") || n.Wait(id).Code != 128 {
		n.Fatalf("its start gave %v", err)
	}
}

func TestCoreContainerCreatedWithoutUsIsRefusedAtItsStart(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		served := n.Create(node.Workload(""))
		n.Plugin.Stop(syscall.SIGTERM)
		optedOut := node.Workload("")
		optedOut.RestartMissed = " False "
		optedIn, privileged := node.Validator(""), node.Workload("")
		optedIn.RestartMissed, privileged.Privileged = "True", true
		missed := []string{n.Create(node.Workload("")), n.Create(optedIn), n.Create(privileged)}
		spared := []string{served, n.Create(optedOut), n.Create(node.Container{}), n.Create(node.Container{Env: node.Workload("").Env})}
		n.Plugin = n.StartPlugin(node.Listening...)
		for _, id := range missed {
			requireRefusal(n, id)
		}
		for _, id := range spared {
			n.Must(n.Begin(id))
		}
		n.AwaitMetric(`healed_containers_total{action="refused"} 3`)
		n.AwaitMetric("missed_containers 1")
		n.Run(node.Workload("nvidia-smi")).OK(gpu0)
	})
}

func TestContainerWithADriverFromElsewhereIsNeverMissed(t *testing.T) {
	node.Test(t, node.Config{Host: node.COS}, func(n *node.Node) {
		const root = "/home/kubernetes/bin/nvidia"
		const cuda = "/libcuda.so." + node.Version
		n.Plugin.Stop(syscall.SIGTERM)
		with := func(mounts map[string]string, env ...string) node.Container {
			c := node.Workload("").WithEnv(env...)
			c.Mounts = mounts
			return c
		}
		gke := map[string]string{"/usr/local/nvidia": root}
		gkeMonitor := node.Validator("")
		gkeMonitor.Mounts = gke
		byCDI := node.Container{CDIDevices: []string{"nvidia.com/gpu=0"}}
		n.RunOnceResolved(node.Container{CDIDevices: byCDI.CDIDevices, Script: "true"}).OK()
		ownCopy := n.Image(func(dir string) {
			n.CopyLibraries(node.Version, dir+"/opt/app/lib")
			n.Mkdir(dir + "/etc")
			n.Command("ldconfig", "-r", dir, "/opt/app/lib").OK()
		})
		working := []node.Container{
			with(gke), gkeMonitor, byCDI, node.Workload("").From(ownCopy),
			with(map[string]string{imageLibDir + cuda: root + "/lib64" + cuda}),
			with(map[string]string{"/driver": root}, "LD_LIBRARY_PATH=/nowhere:/driver/lib64"),
		}
		var created []string
		for _, c := range working {
			n.Background(c)
			created = append(created, n.Create(c))
		}
		// As its default runtime, the toolkit mounts what no spec shows.
		hooked := node.Validator("")
		hooked.Mounts = map[string]string{"/driver": root}
		n.Exec(n.Background(hooked), "touch /usr/lib/libnvidia-ml.so.1; mount --bind /driver/lib64/libnvidia-ml.so."+node.Version+" /usr/lib/libnvidia-ml.so.1").OK()

		// Neither an old driver in the image nor a view of the host's mounts is a driver.
		stale := node.Validator("").From(n.Image(func(dir string) { n.CopyLibraries(node.NewerVersion, dir+imageLibDir) }))
		stale.Mounts, stale.Namespace = map[string]string{"/host": "/"}, "stale"
		n.Background(stale)

		n.Plugin = n.StartPlugin(node.Listening...)
		for _, id := range created {
			n.Must(n.Begin(id))
		}
		n.Plugin.Await("namespace=stale")
		throughout(n, 5*time.Second, "one container is missed", func() bool { return strings.Count(n.Plugin.Log(), "without the driver") == 1 })
		n.AwaitMetric("missed_containers 1")
	})
}

func TestCoreContainerThatWasAllottedNothingStartsAndIsReported(t *testing.T) {
	node.Test(t, node.Config{NoPlugin: true}, func(n *node.Node) {
		created := []string{
			n.Create(node.Validator("")), n.Create(asks("all", "")), n.Create(node.Validator("").WithEnv("NVIDIA_VISIBLE_DEVICES=none")),
		}
		n.StartPlugin(slices.Concat(node.Listening, trusting)...)
		for _, id := range created {
			n.Must(n.Begin(id))
		}
		n.AwaitMetric("missed_containers 2")
		doctor(n).Fails("nobody allotted it a GPU", "if it needs no GPU, let it run")
	})
}

// The module's age decides nothing, so it does not matter whether /proc shows the kernel's threads.
func TestContainerThatStartedBeforeTheModuleIsReported(t *testing.T) {
	flags := append([]string{"--shared-gpu-namespace=shared"}, node.Listening...)
	node.Test(t, node.Config{NoDriver: true, NoPlugin: true}, func(n *node.Node) {
		sharing := node.Container{Namespace: "shared", Env: node.Validator("").Env}
		n.Background(sharing)
		plugin := n.StartPlugin(flags...)
		n.Background(sharing)
		n.Kernel.Load(node.COS.Install(n, node.Version))
		plugin.Await("serving driver")
		n.AwaitMetric("missed_containers 2")

		plugin.Stop(syscall.SIGTERM)
		n.StartPlugin(flags...)
		n.AwaitMetric("missed_containers 2")
		doctor(n).Fails(`in namespace "shared" was created without the driver`)
	})
}

func TestFileThatOnlyHasADriversNameHidesNoMissedContainer(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		n.Plugin.Stop(syscall.SIGTERM)
		const cuda, stub = "/libcuda.so.1", "/usr/local/cuda/lib64/stubs/libcuda.so"
		n.Write("/var/lib/empty", "")
		mounted := node.Workload("")
		mounted.Mounts = map[string]string{imageLibDir + cuda: "/var/lib/empty"}
		n.Background(mounted)
		n.Background(node.Workload("").From(n.Image(func(dir string) { n.Write(dir+imageLibDir+cuda, "") })))
		n.Background(node.Workload("").From(n.Image(func(dir string) {
			putLibrary(n, dir+stub, "libcuda.so.1")
			n.Link(stub, dir+imageLibDir+cuda)
		})))
		n.StartPlugin(node.Listening...)
		n.AwaitMetric("missed_containers 3")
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
