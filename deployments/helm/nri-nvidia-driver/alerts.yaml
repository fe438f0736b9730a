groups:
  - name: nri-nvidia-driver
    rules:
      - alert: NriNvidiaDriverMissedContainer
        expr: nri_nvidia_driver_missed_container_info > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Pod {{ $labels.pod_namespace }}/{{ $labels.pod_name }} started without the GPU driver. If it needs a GPU, recreate it."
      - alert: NriNvidiaDriverDown
        expr: up{job="nri-nvidia-driver"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The plugin on {{ $labels.node }} is down, so new containers there get no GPU driver."
      - alert: NriNvidiaDriverDisconnected
        expr: nri_nvidia_driver_connected == 0 and nri_nvidia_driver_module_loaded == 1 unless nri_nvidia_driver_nri_off
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The plugin on {{ $labels.node }} is not registered with the kubelet's runtime. Run doctor."
      - alert: NriNvidiaDriverKeptOut
        expr: nri_nvidia_driver_large_container_bytes > 0 and ignoring (pod_namespace, pod_name, container_name) nri_nvidia_driver_module_loaded == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pod {{ $labels.pod_namespace }}/{{ $labels.pod_name }} is too large for NRI, and keeps the plugin out of {{ $labels.node }}. Shrink its environment, or delete it."
      - alert: NriNvidiaDriverUnusable
        expr: nri_nvidia_driver_serving == 0 and nri_nvidia_driver_module_loaded == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has the NVIDIA module loaded but no usable driver. Run doctor."
      - alert: NriNvidiaDriverRefusingContainers
        expr: increase(nri_nvidia_driver_decisions_total{outcome="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "GPU containers are being refused on {{ $labels.node }}. kubectl describe pod gives the cause."
      - alert: NriNvidiaDriverDegraded
        expr: nri_nvidia_driver_failing{part!~"driver|nri"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.part }} part of the plugin on {{ $labels.node }} is failing. Its log gives the cause."
      - alert: NriNvidiaDriverFaultyGPU
        expr: nri_nvidia_driver_gpus{state="faulty"} > 0 or on (job, instance) nri_nvidia_driver_gpu_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A GPU or a MIG device on {{ $labels.node }} is unusable. kubectl describe node gives the cause."
      - alert: NriNvidiaDriverGPUNotReady
        # The two that are left out have alerts of their own above.
        expr: nri_nvidia_driver_gpu_ready{reason!~"DriverUnusable|RuntimeNotConnected"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has NVIDIA hardware and cannot run CUDA: {{ $labels.reason }}. kubectl describe node gives the cause and the fix."
