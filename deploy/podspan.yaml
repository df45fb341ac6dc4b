# Generated from the chart by `deploy/manifest >deploy/podspan.yaml`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: podspan
  labels:
    # No other Pod Security level allows host mounts.
    pod-security.kubernetes.io/enforce: privileged
---
# Source: podspan/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "podspan"
  namespace: "podspan"
  labels:
    app.kubernetes.io/instance: podspan
    app.kubernetes.io/name: podspan
    app.kubernetes.io/version: 0.1.0
---
# Source: podspan/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "podspan.podspan"
  labels:
    app.kubernetes.io/instance: podspan
    app.kubernetes.io/name: podspan
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Its own, once, to split a pod's wait for a new node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Those of a pod that stalls with several, to tell which volume is which.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
---
# Source: podspan/templates/users.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "podspan-user.podspan"
  labels:
    app.kubernetes.io/instance: podspan
    app.kubernetes.io/name: podspan
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # So that status notices a node with no agent.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # So that explain can say why a Deployment has no pods.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
---
# Source: podspan/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "podspan.podspan"
  labels:
    app.kubernetes.io/instance: podspan
    app.kubernetes.io/name: podspan
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "podspan.podspan"
subjects:
  - kind: ServiceAccount
    name: "podspan"
    namespace: "podspan"

---
# Source: podspan/templates/users.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "podspan-user"
  namespace: "podspan"
  labels:
    app.kubernetes.io/instance: podspan
    app.kubernetes.io/name: podspan
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]

---
# Source: podspan/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "podspan"
  namespace: "podspan"
  labels:
    app.kubernetes.io/instance: podspan
    app.kubernetes.io/name: podspan
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: podspan
      app.kubernetes.io/instance: "podspan"
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: "10%"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: podspan
        app.kubernetes.io/name: podspan
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: "podspan"
      enableServiceLinks: false
      hostPID: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      securityContext:
        # Root owns the socket and the directories, and so needs no capability to read them.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: podspan
          image: "podspan:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [watch]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: PODSPAN_API_LISTEN
              value: "127.0.0.1:9465"
            - name: PODSPAN_CGROUP_ROOT
              value: "/sys/fs/cgroup"
            - name: PODSPAN_CNI_RESULTS_ROOT
              value: "/var/lib/cni/results"
            - name: PODSPAN_CONTAINER_LOG_ROOT
              value: "/var/log/containers"
            - name: PODSPAN_HISTORY_BYTES
              value: "33554432"
            - name: PODSPAN_KUBELET_ROOT
              value: "/var/lib/kubelet"
            - name: PODSPAN_LOG_FORMAT
              value: "json"
            - name: PODSPAN_MAX_LABEL_VALUES
              value: "50"
            - name: PODSPAN_METRICS_LISTEN
              value: "0.0.0.0:9464"
            - name: PODSPAN_METRIC_LABELS
              value: "namespace,workload"
            - name: PODSPAN_MULTUS_ROOT
              value: "/var/lib/cni/multus"
            - name: PODSPAN_NETNS_ROOT
              value: "/var/run/netns"
            - name: PODSPAN_POD_LOG_ROOT
              value: "/var/log/pods"
            - name: PODSPAN_RUNTIME_SOCKET
              value: "/run/containerd/containerd.sock"
            - name: PODSPAN_SLO_OBJECTIVE
              value: "60s"
            - name: PODSPAN_SOURCES
              value: "pods,cri,containerd,files,events,ports,cgroups"
            - name: PODSPAN_STATE_DIR
              value: "/var/lib/podspan/agent"
            - name: PODSPAN_STUCK_AFTER
              value: "5m"
            - name: PODSPAN_TRACE_KEEP_SLOWER_THAN
              value: "30s"
            - name: PODSPAN_TRACE_SAMPLE_RATIO
              value: "1"
          ports:
            - name: metrics
              containerPort: 9464
            - name: api
              containerPort: 9465
          # Both fail only when the engine has stalled. A restart would not mend a source that is down.
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              cpu: "1"
              memory: 128Mi
            requests:
              cpu: 50m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: runtime-socket
              mountPath: "/run/containerd"
              readOnly: true
              mountPropagation: HostToContainer
            - name: kubelet-root
              mountPath: "/var/lib/kubelet"
              readOnly: true
              mountPropagation: HostToContainer
            - name: pod-log-root
              mountPath: "/var/log/pods"
              readOnly: true
            - name: container-log-root
              mountPath: "/var/log/containers"
              readOnly: true
            - name: cni-results-root
              mountPath: "/var/lib/cni/results"
              readOnly: true
            - name: netns-root
              mountPath: "/var/run/netns"
              readOnly: true
              mountPropagation: HostToContainer
            - name: multus-root
              mountPath: "/var/lib/cni/multus"
              readOnly: true
            - name: cgroup-root
              mountPath: "/sys/fs/cgroup"
              readOnly: true
            - name: state-dir
              mountPath: "/var/lib/podspan/agent"
              readOnly: false
      volumes:
        - name: runtime-socket
          hostPath:
            path: "/run/containerd"
            type: Directory
        - name: kubelet-root
          hostPath:
            path: "/var/lib/kubelet"
            type: Directory
        - name: pod-log-root
          hostPath:
            path: "/var/log/pods"
            type: DirectoryOrCreate
        - name: container-log-root
          hostPath:
            path: "/var/log/containers"
            type: DirectoryOrCreate
        - name: cni-results-root
          hostPath:
            path: "/var/lib/cni/results"
            type: DirectoryOrCreate
        - name: netns-root
          hostPath:
            path: "/var/run/netns"
            type: DirectoryOrCreate
        - name: multus-root
          hostPath:
            path: "/var/lib/cni/multus"
            type: DirectoryOrCreate
        - name: cgroup-root
          hostPath:
            path: "/sys/fs/cgroup"
            type: Directory
        - name: state-dir
          hostPath:
            path: "/var/lib/podspan/agent"
            type: DirectoryOrCreate
