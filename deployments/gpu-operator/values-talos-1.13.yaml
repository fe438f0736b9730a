# The GPU Operator v26.3.x on Talos 1.13, in its CDI mode. From v26.7.0 the
# operator refuses nriPluginEnabled with the toolkit off; use our usual values there.
driver:
  enabled: false
toolkit:
  enabled: false
hostPaths:
  driverInstallDir: /usr/local
cdi:
  nriPluginEnabled: true
operator:
  # In this mode the operator uses no RuntimeClass, and deletes the one named here.
  # Its default is "nvidia", which workloads need.
  runtimeClass: gpu-operator-unused
