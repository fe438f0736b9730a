# talosctl patch machineconfig --nodes NODE --patch @deployments/talos/patch.yaml
machine:
  kernel:
    modules:
      - name: nvidia
      - name: nvidia_uvm
      - name: nvidia_modeset
      - name: nvidia_drm
  # Turns NRI on, which Talos 1.14 does by itself. If the machine config has a
  # file of this path already, add the two lines to that one instead.
  files:
    - op: create
      path: /etc/cri/conf.d/20-customization.part
      content: |
        [plugins."io.containerd.nri.v1.nri"]
          disable = false
