# Turns NRI on for the chart on Talos 1.12 and 1.13. Neither 1.14 nor our extension needs it.
# It avoids 20-customization.part, as a second entry of that path stops a node from booting.
machine:
  files:
    - op: create
      path: /var/etc/cri/nri.toml
      permissions: 0o644
      content: |
        version = 3
        [plugins."io.containerd.nri.v1.nri"]
          disable = false
    # Talos's own settings, and one more import.
    - op: overwrite
      path: /etc/cri/containerd.toml
      permissions: 0o644
      content: |
        version = 3
        imports = ["/etc/cri/conf.d/cri.toml", "/var/etc/cri/nri.toml"]
        disabled_plugins = [
          "io.containerd.differ.v1.erofs", "io.containerd.internal.v1.tracing", "io.containerd.snapshotter.v1.blockfile",
          "io.containerd.snapshotter.v1.erofs", "io.containerd.ttrpc.v1.otelttrpc", "io.containerd.tracing.processor.v1.otlp",
        ]
        debug = { level = "info", format = "json" }
