# For Argo CD 2.10 or later. Put your registry in the repoURL, with no oci:// before it.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: nri-nvidia-driver
  namespace: argocd
  # Without this, deleting the Application would leave the plugin running.
  finalizers:
    - resources-finalizer.argocd.argoproj.io
spec:
  project: default
  source:
    repoURL: registry.example.com/you/charts
    chart: nri-nvidia-driver
    targetRevision: "{{.Version}}"
    helm:
      # Argo CD cannot show the chart what exists. So set runtimeClass.create only if there is no such class.
      valuesObject:
        devicePlugin:
          enabled: true
  destination:
    server: https://kubernetes.default.svc
    namespace: nri-nvidia-driver
  syncPolicy:
    automated:
      prune: true
    syncOptions:
      - CreateNamespace=true
    managedNamespaceMetadata:
      labels:
        pod-security.kubernetes.io/enforce: privileged
