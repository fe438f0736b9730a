//go:build node

package cluster

import (
	"testing"

	"nri-nvidia-driver/test/kube"
	"nri-nvidia-driver/test/node"
)

// whoseDriver names the one driver that a container has. The toolkit puts nvidia-smi where the host has it.
const whoseDriver = `PATH=$PATH:/usr/local/bin; nvidia-smi >/dev/null; cuda-check
	test "$(grep -c '/libcuda.so.` + node.Version + ` ' /proc/mounts)" = 1
	if test -e /usr/lib/nri-nvidia-driver/lib64; then echo "driver: ours"; else echo "driver: the toolkit's"; fi; `

const ours, toolkits = "driver: ours", "driver: the toolkit's"

// mover runs the unchanged workloads of a cluster that moves.
type mover struct {
	cluster
	// running maps the pods that must go on undisturbed to whose driver they have.
	running map[string]string
}

// startOnToolkit makes the cluster that docs/moving.md begins with, with one GPU in use.
func startOnToolkit(c cluster) mover {
	c.InstallToolkit()
	c.SetHandlers(node.Handlers{Toolkit: true})
	c.LoadOperands(c.ImportAs)
	// The operator's defaults, for a driver and a toolkit that the host has.
	c.InstallOperator(kube.NoExporter, "--set=driver.enabled=false,toolkit.enabled=false",
		"--set=devicePlugin.env[0].name=NVIDIA_CDI_HOOK_PATH,devicePlugin.env[0].value="+node.Tools+"/toolkit/nvidia-cdi-hook")
	c.AwaitPolicy()
	m := mover{c, map[string]string{}}
	m.keep("old", toolkits)
	return m
}

func (m mover) keep(name, driver string) {
	m.Helper()
	m.start(pod{name: name, class: "nvidia", gpus: 1, policy: "Always", script: whoseDriver + "while nvidia-smi >/dev/null; do sleep 0.5; done"})
	m.Await("driver: ", "logs", name).Has(driver)
	m.running[name] = driver
}

// require checks whose driver a new pod gets, and that those which run still have theirs.
func (m mover) require(driver string) {
	m.Helper()
	m.requireUndisturbed()
	m.requireOne("GPU-", m.run(pod{name: "new", class: "nvidia", gpus: 1, script: whoseDriver + "nvidia-smi"}).Has(driver))
	m.Kubectl("delete", "pod", "new").OK()
}

func (m mover) requireUndisturbed() {
	m.Helper()
	for name, driver := range m.running {
		m.Await("driver: ", "exec", name, "--", "sh", "-ec", whoseDriver).Has(driver)
		m.Kubectl("get", "pod", name, "--output=jsonpath=[{.status.containerStatuses[0].restartCount}]").OK("[0]")
	}
}

func (m mover) end(name string) {
	m.Kubectl("delete", "pod", name).OK()
	delete(m.running, name)
}

func (c cluster) upgrade(flags ...string) node.Result {
	return c.Helm(append([]string{"upgrade", "nri-nvidia-driver", chart, "--reset-then-reuse-values", "--wait"}, flags...)...)
}

// leaveToolkit is the guide's change to the operator.
func (c cluster) leaveToolkit(flags ...string) {
	c.Helper()
	c.InstallOperator(append(flags, "--reset-then-reuse-values", "--set=toolkit.enabled=false,cdi.enabled=false,cdi.nriPluginEnabled=false")...)
	c.awaitDevicePlugin("envvar")
}

func (c cluster) rollOperatorBack() {
	c.Helper()
	c.Command(kube.Bin+"helm", "rollback", "gpu-operator", "1", kube.InOperator).OK()
	c.awaitDevicePlugin("cdi-cri")
}

func (c cluster) awaitDevicePlugin(strategy string) {
	c.Helper()
	c.Await(strategy, "get", kube.InOperator, "daemonset/nvidia-device-plugin-daemonset",
		`--output=jsonpath={.spec.template.spec.containers[0].env[?(@.name=="DEVICE_LIST_STRATEGY")].value}`)
	c.AwaitPolicy()
}

func (c cluster) setHandlers(handlers node.Handlers) {
	c.Helper()
	c.SetHandlers(handlers)
	c.Await("registered with the runtime", askDoctor...)
}

func TestOperatorMovesANodeFromTheToolkitAndBack(t *testing.T) {
	test(t, kube.WithOperator(node.FlatcarPrebuilt, nil), func(c cluster) {
		m := startOnToolkit(c)
		c.Install()
		c.doctor().OK(`in namespace "gpu-operator" has a driver from elsewhere`, "--serve-handler=nvidia")
		c.upgrade("--set=serveHandlers={nvidia}").OK()
		c.AwaitPlugin()
		c.doctor().OK(`"nvidia" is still NVIDIA's runtime`)
		m.require(toolkits)

		c.setHandlers(node.Handlers{})
		c.run(pod{name: "manager", class: "nvidia", privileged: true, env: allGPUs, script: whoseDriver}).Has(ours)
		// Until the last step, the device plugin's CDI specs call the toolkit's hook.
		m.require(toolkits)
		c.leaveToolkit()
		m.require(ours)
		c.doctor().OK().Lacks("WARN")
		m.keep("young", ours)

		c.setHandlers(node.Handlers{Toolkit: true})
		m.requireUndisturbed()
		m.end("old")
		m.require(toolkits)
		c.rollOperatorBack()
		c.uninstall()
		m.require(toolkits)
	})
}

func TestOperatorMovesTheClusterFromTheToolkitAndBack(t *testing.T) {
	test(t, kube.WithOperator(node.Talos113, nil), func(c cluster) {
		m := startOnToolkit(c)
		c.Install()
		c.upgrade("--set=runtimeClass.create=true").Fails("The GPU Operator made it", "try again with runtimeClass.create=false", "docs/moving.md", "compatWithCPUManager").
			Lacks("kubectl delete")
		c.upgrade("--set=runtimeClass.create=false").OK()
		m.require(toolkits)

		c.leaveToolkit("--set=operator.runtimeClass=runc")
		m.require(toolkits)
		c.Kubectl("delete", "runtimeclass", "nvidia").OK()
		c.upgrade("--set=runtimeClass.create=true").OK()
		m.require(ours)
		m.keep("young", ours)

		c.upgrade("--set=runtimeClass.create=false").OK()
		c.rollOperatorBack()
		c.uninstall()
		m.requireUndisturbed()
		m.end("old")
		m.require(toolkits)
	})
}

func TestChartLeavesAnothersRuntimeClassOrSaysWhatToDo(t *testing.T) {
	test(t, node.Config{}, func(c cluster) {
		const create = "--set=runtimeClass.create=true"
		exists := func(handler, annotations string) {
			c.Kubectl("delete", "runtimeclass", "nvidia", "--ignore-not-found").OK()
			c.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia, annotations: {" + annotations + "}}, handler: " + handler + "}")
		}
		c.Install()
		for annotations, advice := range map[string]string{
			"": `changed to "runc". Leave it`, "objectset.rio.cattle.io/id: ''": "k3s made it", "meta.helm.sh/release-name: hami": `release "hami"`,
		} {
			exists("nvidia", annotations)
			c.upgrade(create).Fails(advice, "docs/moving.md").Lacks("kubectl delete")
		}
		served := pod{name: "served", class: "nvidia", mountedGPU: true, script: "nvidia-smi"}
		for handler, flag := range map[string]string{"runc": "--set=serveHandlers={}", "nvidia": "--set=serveHandlers={nvidia}"} {
			exists(handler, "")
			c.upgrade(create, flag).OK()
			c.AwaitPlugin()
			c.requireOne("GPU-", c.run(served))
			c.Kubectl("delete", "pod", served.name).OK()
			c.upgrade("--set=runtimeClass.create=false").OK()
			c.Kubectl("get", "runtimeclass/nvidia", "--output=jsonpath=[{.handler}]").OK("[" + handler + "]")
		}

		c.Kubectl("delete", "runtimeclass", "nvidia").OK()
		for range 2 {
			c.upgrade(create).OK()
			c.Kubectl("get", "runtimeclass/nvidia", "--output=jsonpath=[{.handler}]").OK("[runc]")
		}
		c.upgrade("--set=runtimeClass.handler=crun").Fails("cannot be changed", "Upgrade with runtimeClass.create=false")
		c.uninstall()
		c.Kubectl("get", "runtimeclass/nvidia").Fails("not found")
	})
}
