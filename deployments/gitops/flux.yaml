# For Flux 2.6 or later. Put your registry in the url.
apiVersion: v1
kind: Namespace
metadata:
  name: nri-nvidia-driver
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: nri-nvidia-driver
  namespace: nri-nvidia-driver
spec:
  interval: 1h
  url: oci://registry.example.com/you/charts/nri-nvidia-driver
  ref:
    tag: "{{.Version}}"
  layerSelector:
    mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip
    operation: copy
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: nri-nvidia-driver
  namespace: nri-nvidia-driver
spec:
  interval: 1h
  chartRef:
    kind: OCIRepository
    name: nri-nvidia-driver
  values:
    devicePlugin:
      enabled: true
