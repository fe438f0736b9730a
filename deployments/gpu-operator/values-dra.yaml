# The GPU Operator in its DRA mode, on any host that has the driver, with no toolkit anywhere.
driver:
  enabled: false
toolkit:
  enabled: false
clusterPolicy:
  deployCR: false
gpuCluster:
  deployCR: true
draDriver:
  gpus:
    kubeletPlugin:
      env: &published-driver
        # The container's script sources the validator's verdict over these variables. That is the host's root
        # wherever nvidia-smi runs there, and on Talos the DRA driver cannot describe a driver from it.
        # The operator has no setting for this, so bash gets a "source" that does nothing.
        - {name: BASH_FUNC_source%%, value: "() { :; }"}
        - {name: NVIDIA_DRIVER_ROOT, value: /run/nvidia/driver}
        - {name: DRIVER_ROOT_CTR_PATH, value: /driver-root}
        # With this hook, workloads get all of the driver, and sockets that follow a daemon's restart.
        - {name: NVIDIA_CDI_HOOK_PATH, value: /run/nri-nvidia-driver/bin/nvidia-cdi-hook}
  computeDomains:
    kubeletPlugin:
      env: *published-driver
