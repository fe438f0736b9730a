# HAMi 2.10, with no toolkit anywhere.
global:
  # HAMi copies its library to the host, and an immutable one has /usr/local read-only.
  # The directory must not be mounted noexec. Change all three paths together.
  gpuHookPath: /var/lib/hami
devicePlugin:
  libPath: /var/lib/hami/vgpu
  # A GPU's device node is what entitles a workload to the driver.
  passDeviceSpecsEnabled: true
  monitor:
    ctrPath: /var/lib/hami/vgpu/containers
    # It watches every GPU and MIG device. It has SYS_ADMIN and containerd's socket anyway.
    securityContext:
      privileged: true
      allowPrivilegeEscalation: true
