# NVIDIA's driver, for Talos's Image Factory. Add the extensions and kernel arguments that your nodes have already.
# Both must be of one branch, production or lts. Cards before Turing need nonfree-kmod-nvidia-lts for the modules.
customization:
  systemExtensions:
    officialExtensions:
      - siderolabs/nvidia-open-gpu-kernel-modules-production
      - siderolabs/nvidia-container-toolkit-production
