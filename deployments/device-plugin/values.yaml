# NVIDIA's standalone device plugin, with no toolkit anywhere.

# Makes it privileged, which entitles it to the driver, and has it pass device nodes to workloads.
compatWithCPUManager: true
nvidiaDriverRoot: /run/nvidia/driver
# The published tree has no dev directory.
nvidiaDevRoot: /
cdi:
  # Used only by the CDI strategies.
  nvidiaHookPath: /run/nri-nvidia-driver/bin/nvidia-cdi-hook
