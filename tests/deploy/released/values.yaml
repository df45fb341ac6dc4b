image:
  repository: podspan
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
mode: host
sources:
  cri: true
  containerd: true
  files: true
  events: true
  ports: true
host:
  preset: containerd
  paths: {}
  state: true
  seLinuxOptions: {}
hostNetwork: false
otlp:
  endpoint: ""
  protocol: http/protobuf
  headersSecret:
    name: ""
    key: headers
  resourceAttributes: {}
traces:
  sampleRatio: 1
  keepSlowerThan: 30s
  excludeNamespaces: []
metrics:
  address: 0.0.0.0
  port: 9464
  labels: [namespace, workload]
  maxLabelValues: 50
api:
  port: 9465
sloObjective: 60s
stuckAfter: 5m
logFormat: json
traceUrl: ""
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  unscheduled: false
dashboards:
  enabled: false
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
resources:
  requests:
    cpu: 50m
    memory: 32Mi
  limits:
    cpu: "1"
    memory: 128Mi
priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
maxUnavailable: 10%
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
