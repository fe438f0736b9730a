{apiVersion: v1alpha1, kind: DiscoveryServiceConfig, name: default, $patch: delete}
---
{apiVersion: v1alpha1, kind: UnattendedInstallConfig, $patch: delete}
