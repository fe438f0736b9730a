# Loads NVIDIA's modules. Leave it out if your config lists them already:
# the last entry for a module wins, so these would drop its parameters.
machine:
  kernel:
    modules:
      - name: nvidia
      - name: nvidia_uvm
      - name: nvidia_modeset
      - name: nvidia_drm
