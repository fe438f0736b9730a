# Add this to values.yaml for HAMi's dynamic MIG, which passes no node of the device that it allots.
# Do so only after leaving NVIDIA's toolkit, which by default does not read these mounts.
devicePlugin:
  # It names the device by a mount, which a pod cannot forge.
  deviceListStrategy: volume-mounts
