# NVIDIA's DRA driver. It writes CDI specs itself.
nvidiaDriverRoot: /run/nvidia/driver
# With this hook, workloads get all of the driver, and sockets that follow a daemon's restart.
nvidiaCDIHookPath: /run/nri-nvidia-driver/bin/nvidia-cdi-hook
# Its chart wants to be told that no device plugin hands out the same GPUs.
gpuResourcesEnabledOverride: true
