# NVIDIA's DRA driver. It writes CDI specs itself, and brings its own hook.
nvidiaDriverRoot: /run/nvidia/driver
# Its chart wants to be told that no device plugin hands out the same GPUs.
gpuResourcesEnabledOverride: true
