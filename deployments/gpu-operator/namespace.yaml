# The operator's pods are privileged, so its namespace needs the same label as ours.
apiVersion: v1
kind: Namespace
metadata:
  name: gpu-operator
  labels:
    pod-security.kubernetes.io/enforce: privileged
