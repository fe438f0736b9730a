---
# Source: nri-nvidia-driver/templates/quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nri-nvidia-driver
  namespace: "nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
    app.kubernetes.io/version: "0.3.0"
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}

---
# Source: nri-nvidia-driver/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nri-nvidia-driver"
  namespace: "nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
    app.kubernetes.io/version: "0.3.0"
---
# Source: nri-nvidia-driver/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "nri-nvidia-driver:nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
rules:
  # patch raises the count of an Event that repeats.
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # For doctor, to see what stalls the GPU Operator and which RuntimeClass is in the way.
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [nvidia-driver-daemonset, nvidia-operator-validator], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  # For the restart policy of a missed container's pod, and to see pods that are stopping.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  # The admission policy confines the writes to our own keys on our own Node.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # For doctor --cluster, to see whether the DRA driver offers a node's GPUs.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
---
# Source: nri-nvidia-driver/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "nri-nvidia-driver:nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nri-nvidia-driver:nri-nvidia-driver"}
subjects:
  - {kind: ServiceAccount, name: "nri-nvidia-driver", namespace: "nri-nvidia-driver"}

---
# Source: nri-nvidia-driver/templates/failed-pods.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nri-nvidia-driver
  namespace: "nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
    app.kubernetes.io/version: "0.3.0"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
---
# Source: nri-nvidia-driver/templates/failed-pods.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nri-nvidia-driver
  namespace: "nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nri-nvidia-driver}
subjects:
  - {kind: ServiceAccount, name: "nri-nvidia-driver", namespace: "nri-nvidia-driver"}
---
# Source: nri-nvidia-driver/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nri-nvidia-driver
  namespace: "nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nri-nvidia-driver
      app.kubernetes.io/instance: "nri-nvidia-driver"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: nri-nvidia-driver
        app.kubernetes.io/name: nri-nvidia-driver
    spec:
      priorityClassName: "system-node-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity: {"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"nri-nvidia-driver/chart","operator":"NotIn","values":["skip","cleanup"]}]}]}}}
      terminationGracePeriodSeconds: 10
      serviceAccountName: "nri-nvidia-driver"
      automountServiceAccountToken: true
      enableServiceLinks: false
      tolerations: [{"operator":"Exists"}]
      volumes:
        # Only paths that every host has, immutable or not.
        - name: root
          hostPath: {path: /, type: Directory}
        - name: run
          hostPath: {path: /run, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
      containers:
        - name: plugin
          image: "localhost/nri-nvidia-driver:0.3.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            # Bidirectional propagation requires it.
            privileged: true
            readOnlyRootFilesystem: true
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"100m","memory":"64Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Holds the published driver, the CDI specs and the NRI socket's directory,
            # so a socket that containerd makes anew is seen too.
            - {name: run, mountPath: /host/run, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /host/dev, mountPropagation: HostToContainer}
          # Variables rather than flags, so that doctor under kubectl exec has the same settings.
          env:
            - {name: NRI_NVIDIA_DRIVER_ALLOW_DEVICE_CLASS, value: ""}
            - {name: NRI_NVIDIA_DRIVER_ALLOW_UNTRUSTED_DRIVER, value: "false"}
            - {name: NRI_NVIDIA_DRIVER_CDI_DIR, value: "/var/run/cdi"}
            - {name: NRI_NVIDIA_DRIVER_DRIVER_ROOT, value: ""}
            - {name: NRI_NVIDIA_DRIVER_HOST_ROOT, value: "/host"}
            - {name: NRI_NVIDIA_DRIVER_LISTEN, value: ":9402"}
            - {name: NRI_NVIDIA_DRIVER_LOG_FORMAT, value: "text"}
            - {name: NRI_NVIDIA_DRIVER_LOG_LEVEL, value: "info"}
            - {name: NRI_NVIDIA_DRIVER_NRI_SOCKET, value: "/var/run/nri/nri.sock"}
            - {name: NRI_NVIDIA_DRIVER_NVML_TIMEOUT, value: "30s"}
            - {name: NRI_NVIDIA_DRIVER_RELEASE_AFTER, value: "1m"}
            - {name: NRI_NVIDIA_DRIVER_STATE_DIR, value: "/run/nri-nvidia-driver"}
            - {name: NRI_NVIDIA_DRIVER_TRUSTED_NAMESPACE, value: ""}
            - {name: NRI_NVIDIA_DRIVER_KUBERNETES_API, value: "true"}
            - {name: NRI_NVIDIA_DRIVER_RESTART_MAX_AGE, value: "10m"}
            - {name: NRI_NVIDIA_DRIVER_RESTART_MISSED, value: "true"}
            - {name: NRI_NVIDIA_DRIVER_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NRI_NVIDIA_DRIVER_INSTALLATION, value: "nri-nvidia-driver/nri-nvidia-driver"}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: POD_SELECTOR, value: "app.kubernetes.io/name=nri-nvidia-driver,app.kubernetes.io/instance=nri-nvidia-driver"}
          args: [run, --nri-keep-connected]
          ports:
            - {name: http, containerPort: 9402}
          readinessProbe:
            # Only for this kind does the kubelet's Event have our reason.
            grpc: {port: 9402}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5

---
# Source: nri-nvidia-driver/templates/retire.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nri-nvidia-driver-cleanup
  namespace: "nri-nvidia-driver"
  labels: {"app.kubernetes.io/instance":"nri-nvidia-driver","app.kubernetes.io/name":"nri-nvidia-driver-cleanup"}
spec:
  selector:
    matchLabels: {"app.kubernetes.io/instance":"nri-nvidia-driver","app.kubernetes.io/name":"nri-nvidia-driver-cleanup"}
  template:
    metadata:
      labels: {"app.kubernetes.io/instance":"nri-nvidia-driver","app.kubernetes.io/name":"nri-nvidia-driver-cleanup"}
    spec:
      nodeSelector: {nri-nvidia-driver/chart: cleanup}
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations: [{"operator":"Exists"}]
      volumes:
        # Only paths that every host has, immutable or not.
        - name: root
          hostPath: {path: /, type: Directory}
        - name: run
          hostPath: {path: /run, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
      # It fails, and is run again, while the plugin's pod is still ending.
      initContainers:
        - name: plugin
          image: "localhost/nri-nvidia-driver:0.3.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            # Bidirectional propagation requires it.
            privileged: true
            readOnlyRootFilesystem: true
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"100m","memory":"64Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Holds the published driver, the CDI specs and the NRI socket's directory,
            # so a socket that containerd makes anew is seen too.
            - {name: run, mountPath: /host/run, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /host/dev, mountPropagation: HostToContainer}
          # Variables rather than flags, so that doctor under kubectl exec has the same settings.
          env:
            - {name: NRI_NVIDIA_DRIVER_ALLOW_DEVICE_CLASS, value: ""}
            - {name: NRI_NVIDIA_DRIVER_ALLOW_UNTRUSTED_DRIVER, value: "false"}
            - {name: NRI_NVIDIA_DRIVER_CDI_DIR, value: "/var/run/cdi"}
            - {name: NRI_NVIDIA_DRIVER_DRIVER_ROOT, value: ""}
            - {name: NRI_NVIDIA_DRIVER_HOST_ROOT, value: "/host"}
            - {name: NRI_NVIDIA_DRIVER_LISTEN, value: ":9402"}
            - {name: NRI_NVIDIA_DRIVER_LOG_FORMAT, value: "text"}
            - {name: NRI_NVIDIA_DRIVER_LOG_LEVEL, value: "info"}
            - {name: NRI_NVIDIA_DRIVER_NRI_SOCKET, value: "/var/run/nri/nri.sock"}
            - {name: NRI_NVIDIA_DRIVER_NVML_TIMEOUT, value: "30s"}
            - {name: NRI_NVIDIA_DRIVER_RELEASE_AFTER, value: "1m"}
            - {name: NRI_NVIDIA_DRIVER_STATE_DIR, value: "/run/nri-nvidia-driver"}
            - {name: NRI_NVIDIA_DRIVER_TRUSTED_NAMESPACE, value: ""}
            - {name: NRI_NVIDIA_DRIVER_KUBERNETES_API, value: "true"}
            - {name: NRI_NVIDIA_DRIVER_RESTART_MAX_AGE, value: "10m"}
            - {name: NRI_NVIDIA_DRIVER_RESTART_MISSED, value: "true"}
            - {name: NRI_NVIDIA_DRIVER_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NRI_NVIDIA_DRIVER_INSTALLATION, value: "nri-nvidia-driver/nri-nvidia-driver"}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: POD_SELECTOR, value: "app.kubernetes.io/name=nri-nvidia-driver,app.kubernetes.io/instance=nri-nvidia-driver"}
          args: [cleanup]
      containers:
        - name: done
          image: "localhost/nri-nvidia-driver:0.3.0"
          imagePullPolicy: IfNotPresent
          args: [idle]
          resources: {"limits":{"memory":"512Mi"},"requests":{"cpu":"100m","memory":"64Mi"}}
          securityContext: {runAsUser: 65534, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}

---
# Source: nri-nvidia-driver/templates/failed-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nri-nvidia-driver.nri-nvidia-driver.pods"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
  matchConditions:
    - {name: ours, expression: request.userInfo.username == 'system:serviceaccount:nri-nvidia-driver:nri-nvidia-driver'}
    - {name: here, expression: request.namespace == 'nri-nvidia-driver'}
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.?nodeName.orValue('')] &&
        oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'nri-nvidia-driver' && oldObject.status.phase == 'Failed'
      message: nri-nvidia-driver may delete only its own failed pods on the Node on which it runs
---
# Source: nri-nvidia-driver/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "nri-nvidia-driver.nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - {name: ours, expression: request.userInfo.username == 'system:serviceaccount:nri-nvidia-driver:nri-nvidia-driver'}
  variables:
    - {name: old_metadata, expression: "dyn(oldObject).?metadata.orValue({})"}
    - {name: new_metadata, expression: "dyn(object).?metadata.orValue({})"}
    - name: metadata
      expression: >-
        variables.old_metadata.filter(key, !(key in variables.new_metadata)) +
        variables.new_metadata.filter(key, !(key in variables.old_metadata) || variables.old_metadata[key] != variables.new_metadata[key])
    - {name: old_spec, expression: "dyn(oldObject).?spec.orValue({})"}
    - {name: new_spec, expression: "dyn(object).?spec.orValue({})"}
    - name: spec
      expression: >-
        variables.old_spec.filter(key, !(key in variables.new_spec)) +
        variables.new_spec.filter(key, !(key in variables.old_spec) || variables.old_spec[key] != variables.new_spec[key])
    - {name: old_status, expression: "dyn(oldObject).?status.orValue({})"}
    - {name: new_status, expression: "dyn(object).?status.orValue({})"}
    - name: status
      expression: >-
        variables.old_status.filter(key, !(key in variables.new_status)) +
        variables.new_status.filter(key, !(key in variables.old_status) || variables.old_status[key] != variables.new_status[key])
    - {name: old_labels, expression: "dyn(oldObject).metadata.?labels.orValue({})"}
    - {name: new_labels, expression: "dyn(object).metadata.?labels.orValue({})"}
    - name: labels
      expression: >-
        variables.old_labels.filter(key, !(key in variables.new_labels)) +
        variables.new_labels.filter(key, !(key in variables.old_labels) || variables.old_labels[key] != variables.new_labels[key])
    - {name: old_annotations, expression: "dyn(oldObject).metadata.?annotations.orValue({})"}
    - {name: new_annotations, expression: "dyn(object).metadata.?annotations.orValue({})"}
    - name: annotations
      expression: >-
        variables.old_annotations.filter(key, !(key in variables.new_annotations)) +
        variables.new_annotations.filter(key, !(key in variables.old_annotations) || variables.old_annotations[key] != variables.new_annotations[key])
    - {name: oldTaints, expression: "dyn(oldObject).?spec.?taints.orValue([])"}
    - {name: newTaints, expression: "dyn(object).?spec.?taints.orValue([])"}
    - {name: oldConditions, expression: "dyn(oldObject).?status.?conditions.orValue([]).filter(c, c.type != 'GPUReady')"}
    - {name: newConditions, expression: "dyn(object).?status.?conditions.orValue([]).filter(c, c.type != 'GPUReady')"}
  validations:
    - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: nri-nvidia-driver may write only the Node on which it runs
    - expression: >-
        variables.metadata.all(key, key in ['labels', 'annotations', 'managedFields', 'resourceVersion']) &&
        variables.annotations.all(key, key == 'nri-nvidia-driver/written') &&
        variables.labels.all(key, key.matches(r'^nvidia\.com/((gpu|mig-[^/]+)\.(product|count|memory|replicas|sharing-strategy)|gpu\.(present|family|compute\.(major|minor))|cuda\.(driver|runtime)(-version)?\.(full|major|minor|rev|revision)|mig\.(capable|strategy))$'))
      message: nri-nvidia-driver may write only its own labels and annotation
    - expression: >-
        variables.spec.all(key, key == 'taints') && (variables.newTaints == variables.oldTaints ||
        variables.newTaints == variables.oldTaints.filter(taint, taint.key != ''))
      message: nri-nvidia-driver may change a Node's spec only to lift the start-up taint
    - expression: >-
        variables.status.all(key, key == 'conditions') && size(variables.newConditions) == size(variables.oldConditions) &&
        variables.oldConditions.all(c, c in variables.newConditions)
      message: nri-nvidia-driver may write only the GPUReady condition of a Node's status
---
# Source: nri-nvidia-driver/templates/failed-pods.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nri-nvidia-driver.nri-nvidia-driver.pods"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
spec:
  policyName: "nri-nvidia-driver.nri-nvidia-driver.pods"
  validationActions: [Deny]

---
# Source: nri-nvidia-driver/templates/node-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "nri-nvidia-driver.nri-nvidia-driver"
  labels:
    app.kubernetes.io/name: nri-nvidia-driver
    app.kubernetes.io/instance: "nri-nvidia-driver"
spec:
  policyName: "nri-nvidia-driver.nri-nvidia-driver"
  validationActions: [Deny]
