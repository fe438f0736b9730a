apiVersion: v2
name: nri-nvidia-driver
description: Gives containers the host's NVIDIA driver through NRI, with no toolkit and no change to containerd's config
type: application
# The one version of the chart, the programs and all packages.
version: &version 0.3.0
appVersion: *version
kubeVersion: ">=1.25.0-0"
