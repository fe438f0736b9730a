# Talos, and any other cluster that enforces Pod Security, admits privileged
# pods only in a namespace with this label.
apiVersion: v1
kind: Namespace
metadata:
  name: nri-nvidia-driver
  labels:
    pod-security.kubernetes.io/enforce: privileged
