//go:build node

package cluster

import (
	"encoding/json"
	"fmt"
	"testing"

	"go.yaml.in/yaml/v3"
	core "k8s.io/api/core/v1"

	"nri-nvidia-driver/test/node"
)

// securityContext is the part of one that our values for other charts set.
type securityContext struct {
	Privileged               bool `yaml:"privileged"`
	AllowPrivilegeEscalation bool `yaml:"allowPrivilegeEscalation"`
}

// startMonitor runs the exporter as HAMi's monitor and the DCGM exporter run, with no capability but SYS_ADMIN.
func (c cluster) startMonitor(name, namespace string, context securityContext) {
	security, err := json.Marshal(core.SecurityContext{
		Privileged: &context.Privileged, AllowPrivilegeEscalation: &context.AllowPrivilegeEscalation,
		Capabilities: &core.Capabilities{Drop: []core.Capability{"ALL"}, Add: []core.Capability{"SYS_ADMIN"}},
	})
	c.Must(err)
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s}, spec: {restartPolicy: Never,
  containers: [{name: main, image: "localhost/dcgm-exporter:test", securityContext: %s}]}}`, name, namespace, security))
}

// Neither HAMi nor DCGM can be built here, so pods like theirs take the settings from our values.
func TestValuesForHAMiAndTheExporterGetTheirPodsADriver(t *testing.T) {
	test(t, node.Config{Needs: []string{"exporter"}}, func(c cluster) {
		var exporter struct {
			SecurityContext securityContext `yaml:"securityContext"`
		}
		var hami struct {
			DevicePlugin struct {
				PassDeviceSpecs bool `yaml:"passDeviceSpecsEnabled"`
				Monitor         struct {
					SecurityContext securityContext `yaml:"securityContext"`
				}
			} `yaml:"devicePlugin"`
		}
		c.Must(yaml.Unmarshal([]byte(c.Read(node.Repo+"/deployments/dcgm-exporter/values.yaml")), &exporter))
		c.Must(yaml.Unmarshal([]byte(c.Read(node.Repo+"/deployments/hami/values.yaml")), &hami))
		c.LoadExporter(c.ImportAs)
		c.Install("--set=sharedGPUNamespaces={monitor*}")
		c.Kubectl("create", "namespace", "monitoring").OK()
		c.Await("default", "get", "serviceaccount/default", "--namespace=monitoring", "--output=name")

		c.startMonitor("at-its-defaults", "default", securityContext{})
		c.startMonitor("exporter", "default", exporter.SecurityContext)
		c.startMonitor("hami-monitor", "default", hami.DevicePlugin.Monitor.SecurityContext)
		c.startMonitor("sharing", "monitoring", securityContext{})
		c.Await("no driver", "logs", "at-its-defaults")
		for _, pod := range [][]string{{"exporter"}, {"hami-monitor"}, {"sharing", "--namespace=monitoring"}} {
			c.Await(gpu0, append([]string{"logs"}, pod...)...).Has(gpu1)
		}

		// HAMi's device plugin is a fork of this one. It also has its workloads preload a library that needs libcuda.
		c.startDevicePluginWith("envvar", hami.DevicePlugin.PassDeviceSpecs)
		preloading := c.Image(func(dir string) { c.Write(dir+"/etc/ld.so.preload", "libcuda.so.1\n") })
		c.requireAllotted("GPU-", c.run(pod{name: "workload", image: preloading, gpus: 1, script: allotted}).Lacks("cannot be preloaded"))
	})
}
