# Something other than the default for every released key. The test names any that is missing.
image: {repository: registry.example.com/gpu/plugin, tag: other, digest: "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef", pullPolicy: Always}
imagePullSecrets: [{name: pull}]
driverRoots: [/srv/tools, /srv/nvidia]
allowUntrustedDriver: true
trustedNamespaces: [monitoring, tools]
allowDeviceClasses: [mig-config, mig-monitor, imex, nvswitch, infiniband, gds, gdrcopy]
nriSocket: /run/other/nri.sock
stateDir: /var/run/state
cdiDir: /run/specs
nvmlTimeout: 1m30s
releaseAfter: 500ms
logLevel: debug
logFormat: json
port: 9500
resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
criticalPodsQuota: false
nodeSelector: {kubernetes.io/os: other}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: Exists}]}]
tolerations: [{key: gpu, operator: Equal, value: "yes"}]
maxSurge: 3
podLabels: {team: gpu}
podAnnotations: {example.com/note: text}
podMonitor: {enabled: true, interval: 1m, labels: {release: monitor}}
prometheusRule: {enabled: true, labels: {release: rules}}
cleanup: {nodes: [first, second]}
serviceAccount: {create: false, name: own, annotations: {example.com/role: gpu}}
sharedGPUNamespaces: [media, lab-*]
runtimeClass: {create: true, name: gpu, handler: crun}
serveHandlers: [nvidia]
kubernetesAPI: false
restartMissed: false
restartMaxAge: 5m
criSocket: /run/other/cri.sock
nvml: "off"
updateStrategy: {type: OnDelete}
