image:
  # No image is published. This is the name that "make image" gives it; set your
  # own registry's here after pushing it.
  repository: localhost/nri-nvidia-driver
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Host paths to search instead of the known layouts.
driverRoots: []
# Accept driver files that a user other than root could alter.
allowUntrustedDriver: false
# Namespaces whose unprivileged containers may ask for any device. Never name one with tenants.
trustedNamespaces: []
# Device classes that any container holding a GPU may ask for:
# mig-config, mig-monitor, imex, nvswitch, infiniband, gds, gdrcopy.
allowDeviceClasses: []

nriSocket: /var/run/nri/nri.sock
# These two must be under /run, the only host directory besides /dev that the pod can write.
stateDir: /run/nri-nvidia-driver
cdiDir: /var/run/cdi

# "off" never asks NVML, so the plugin never opens a GPU. "auto" is off in a
# confidential virtual machine that can be detected, and on elsewhere.
nvml: auto
nvmlTimeout: 30s
releaseAfter: 1m
logLevel: info
logFormat: text
# Serves /healthz, /readyz and /metrics on the pod's address.
port: 9402

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  # The room is for NVML's short-lived process. A CPU limit would delay every container on the node.
  limits:
    memory: 512Mi

priorityClassName: system-node-critical
# GKE admits node-critical pods only in a namespace with a quota for them.
criticalPodsQuota: true
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
# How many nodes are updated at once. On each, the new pod is ready before the old one stops.
maxSurge: 25%
podLabels: {}
podAnnotations: {}

# Both need the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

cleanup:
  # With any node named here, the chart is one cleanup Job for each, and nothing else.
  nodes: []
