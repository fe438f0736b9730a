apiVersion: v2
name: nri-nvidia-driver
description: Gives containers the host's NVIDIA driver through NRI, with no toolkit and no change to containerd's config
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
