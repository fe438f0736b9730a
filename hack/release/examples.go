package main

// examples maps the names of the files that a release has as they are to their places in deployments.
var examples = map[string]string{
	"namespace.yaml":         "namespace.yaml",
	"nri-nvidia-driver.yaml": "nri-nvidia-driver.yaml",
	"dashboard.json":         "helm/nri-nvidia-driver/dashboard.json",
	"alerts.yaml":            "helm/nri-nvidia-driver/alerts.yaml",

	"talos-schematic.yaml": "talos/schematic.yaml",
	"talos-modules.yaml":   "talos/modules.yaml",
	"talos-nri.yaml":       "talos/nri.yaml",

	"gpu-operator-namespace.yaml":         "gpu-operator/namespace.yaml",
	"gpu-operator-values.yaml":            "gpu-operator/values.yaml",
	"gpu-operator-dra-values.yaml":        "gpu-operator/values-dra.yaml",
	"gpu-operator-talos-1.13-values.yaml": "gpu-operator/values-talos-1.13.yaml",
	"device-plugin-values.yaml":           "device-plugin/values.yaml",
	"dra-driver-values.yaml":              "dra-driver/values.yaml",
	"hami-values.yaml":                    "hami/values.yaml",
	"hami-dynamic-mig-values.yaml":        "hami/values-dynamic-mig.yaml",
	"dcgm-exporter-values.yaml":           "dcgm-exporter/values.yaml",
}

var butaneExamples = map[string]string{"amd64": "flatcar-node.bu", "arm64": "flatcar-node-arm64.bu"}

// example renders one that names the version or the architecture.
func (b build) example(dir, name string) ([]byte, error) {
	files, err := b.render("deployments/"+dir, name)
	return files[name].content, err
}
