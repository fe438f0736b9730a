image:
  # "make publish" puts its registry here. localhost is the name in the archive of "make release".
  repository: localhost/nri-nvidia-driver
  # Defaults to the chart's appVersion.
  tag: ""
  # As sha256:…, which decides over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

serviceAccount:
  # With false, name one that exists and that nothing else uses. The chart still binds its roles and policies to it.
  create: true
  # Defaults to the DaemonSet's name.
  name: ""
  annotations: {}

devicePlugin:
  # Offer the GPUs as nvidia.com/gpu, so that the node needs nothing else. Leave it off beside the GPU Operator.
  enabled: false
  # How many pods may share a card: a number, or a list such as [2, "Tesla T4=4", "node/gpu-1/0=1"].
  replicas: 1
  # The MiB that a container may use of a card that it shares, in the same forms. It takes driver 615.
  replicaMemory: []
  # mixed offers MIG devices by profile, as nvidia.com/mig-1g.5gb, and single as nvidia.com/gpu.
  migStrategy: mixed
  # The kubelet's --root-dir. Empty tries the usual one, and those of k0s and MicroK8s.
  kubeletDir: ""

nodeStatus:
  # Keep the GPUReady condition on each GPU node, and delete the failed pods of ours that its shutdown leaves. It takes
  # kubernetesAPI, and Kubernetes 1.30 for the admission policies that confine us to our own Node. Below that it stays off.
  enabled: true
  # NVIDIA's labels, such as nvidia.com/gpu.product: true, false, or auto, which follows devicePlugin.enabled.
  labels: auto
  # The key of a taint that your nodes start with. It is removed once a node can run GPU pods.
  startupTaint: ""

# Measure each GPU's use, memory, temperature and power, and each container's memory. It gives the pod hostPID.
usageMetrics: false

# Host paths to search instead of the known layouts.
driverRoots: []
# Accept driver files that a user other than root could alter.
allowUntrustedDriver: false
# Namespaces whose unprivileged containers may ask for any device. Never name one with tenants.
trustedNamespaces: []
# Namespaces in which NVIDIA_VISIBLE_DEVICES alone grants GPUs, past any quota. * and ? match.
sharedGPUNamespaces: []
# The same, but only for pods that name the RuntimeClass nvidia: those that had GPUs under NVIDIA's toolkit.
runtimeClassNamespaces: []
# Device classes that any container which was allotted a GPU may ask for:
# mig-config, mig-monitor, imex, nvswitch, infiniband, gds, gdrcopy. With mps, each gets the host's MPS daemon unasked.
allowDeviceClasses: []

# For pods that say "runtimeClassName: nvidia". Another's class of that name is left as it is if it
# has this handler or one of serveHandlers. Otherwise the install fails, and says what to do.
runtimeClass:
  create: false
  name: nvidia
  # The runtime's default handler. CRI-O's is usually crun.
  handler: runc
# Handlers to serve though their name contains "nvidia", as they are, or will be, plain runc.
serveHandlers: []

# Write Events on pods, and read the restart policy of those that were missed. With false
# the pod has no token and no role, restarts nothing, and cannot see pods that are stopping.
kubernetesAPI: true
# Kill a container that was allotted a GPU and runs without its driver, if it is younger than
# restartMaxAge and the kubelet will start it again. With false it is only reported, and
# the role may not read pods, so an upgrade does not wait for those that are stopping.
restartMissed: true
restartMaxAge: 10m

nriSocket: /var/run/nri/nri.sock
# Empty tries the sockets of containerd, k3s, RKE2, k0s, MicroK8s and CRI-O.
criSocket: ""
# These two must be under /run, the only host directory besides /dev and the device plugins' that the pod can write.
stateDir: /run/nri-nvidia-driver
cdiDir: /var/run/cdi

# Have the host's modprobe load a kernel module that a container needs. One that was unloaded is never loaded again.
loadModules: true
# "off" never asks NVML, so the plugin never opens a GPU. "auto" is off in a
# confidential virtual machine that can be detected, and on elsewhere.
nvml: auto
nvmlTimeout: 30s
releaseAfter: 1m
logLevel: info
logFormat: text
# Serves the probes and /metrics on the pod's address.
port: 9402

resources:
  requests:
    # With less, a busy node starves the plugin until containerd gives up on it.
    cpu: 100m
    memory: 64Mi
  # The room is for NVML's short-lived process. A CPU limit would delay every container on the node.
  limits:
    memory: 512Mi

# The kubelet keeps pods of this class, and of no other, from the OOM killer.
priorityClassName: system-node-critical
# GKE admits node-critical pods only in a namespace with a quota for them.
criticalPodsQuota: true
nodeSelector:
  kubernetes.io/os: linux
# Whatever this says, a node with the label nri-nvidia-driver/chart=skip gets no pod,
# and one with nri-nvidia-driver/chart=cleanup only a pod that removes all that the plugin made.
affinity: {}
tolerations:
  - operator: Exists
# How many nodes are updated at once. On each, the new pod is ready before the old one stops.
maxSurge: 25%
# The DaemonSet's update strategy, which overrides maxSurge. Without a surge, each node misses containers for some seconds.
updateStrategy: {}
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
# A ConfigMap with dashboard.json, for Grafana's sidecar.
dashboard:
  enabled: false
  # By default grafana_dashboard: "1".
  labels: {}

test:
  # What the pods of "helm test" request one of, such as nvidia.com/mig-1g.5gb. Leave it empty under DRA, to check only the cluster.
  resource: nvidia.com/gpu

cleanup:
  # With any node named here, the chart is one cleanup Job for each, and nothing else.
  nodes: []
