//go:build node

package e2e

import (
	"testing"

	"go.yaml.in/yaml/v3"

	"nri-nvidia-driver/test/node"
)

func TestAnnotationNamesTheCardInASharedNamespace(t *testing.T) {
	node.Test(t, node.Config{Flags: []string{"--shared-gpu-namespace=kai"}}, func(n *node.Node) {
		plain := node.Container{Namespace: "kai", Annotation: "k8s.device-plugin.nvidia.com/gpu=" + gpu1, Script: "nvidia-smi; cuda-check"}
		n.Run(plain).OK(gpu1).Lacks(gpu0)
		n.Run(plain.WithEnv("NVIDIA_VISIBLE_DEVICES=all")).OK(gpu1).Lacks(gpu0)
		plain.Namespace, plain.Script = "other", noDriver
		n.Run(plain).OK()
	})
}

// HAMi makes the MIG device as it allots it, so it knows no node of it to pass.
func TestHAMisDynamicMIGWorksWithOurValuesAndIsExplainedWithout(t *testing.T) {
	node.Test(t, node.Config{}, func(n *node.Node) {
		var values struct {
			DevicePlugin struct {
				Strategy string `yaml:"deviceListStrategy"`
			} `yaml:"devicePlugin"`
		}
		n.Must(yaml.Unmarshal([]byte(n.Read(node.Repo+"/deployments/hami/values-dynamic-mig.yaml")), &values))
		n.Kernel.AddMIG(0, 2, 0)
		_, other := n.Kernel.AddMIG(0, 3, 0)
		mig, control := node.MIGUUID(0, 2, 0), []string{"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"}

		n.Background(node.Container{Devices: control, Env: []string{"NVIDIA_VISIBLE_DEVICES=" + mig}})
		doctor(n).Has("as HAMi does for dynamic MIG", "deviceListStrategy to "+values.DevicePlugin.Strategy+",").Lacks("pass device nodes")

		const dir = "/var/run/nvidia-container-devices"
		retry(n, node.Container{
			Devices: control, Env: []string{"NVIDIA_VISIBLE_DEVICES=" + dir}, Mounts: map[string]string{dir + "/" + mig: "/dev/null"},
			Script: "cuda-check; ls /dev/nvidia-caps/*",
		}).OK("CUDA works on 1 GPUs", "/dev/nvidia-caps/nvidia-cap21\n", "/dev/nvidia-caps/nvidia-cap22\n").Lacks(other)
	})
}
