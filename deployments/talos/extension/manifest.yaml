version: v1alpha1
metadata:
  name: nri-nvidia-driver
  version: "{{.Version}}"
  author: The nri-nvidia-driver authors
  description: |
    Gives containers the host's NVIDIA driver through NRI. It needs NVIDIA's kernel module
    extension and nvidia-container-toolkit, which carries the driver's libraries and glibc.
  compatibility:
    talos:
      version: ">= v1.12.0"
