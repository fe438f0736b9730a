# What differs from the config that talosctl makes for a worker, in a network with no way out.
cluster:
  token: tester.0123456789abcdef
---
{apiVersion: v1alpha1, kind: HostnameConfig, auto: "off", hostname: node}
---
{apiVersion: v1alpha1, kind: TimeSyncConfig, enabled: false}
---
{apiVersion: v1alpha1, kind: RegistryMirrorConfig, name: "*", endpoints: [{url: "http://10.5.0.1"}], skipFallback: true}
