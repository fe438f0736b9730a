# NVIDIA's standalone DCGM exporter, with no toolkit anywhere.

# Its image asks for all GPUs, and privilege entitles it to them, as in the GPU Operator.
# To keep it unprivileged instead, name its namespace in the plugin's sharedGPUNamespaces,
# or with MIG in trustedNamespaces, and leave securityContext out of this file.
securityContext:
  privileged: true
  allowPrivilegeEscalation: true
extraEnv:
  - name: NVIDIA_MIG_MONITOR_DEVICES
    value: all
