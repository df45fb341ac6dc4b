{{- if .Values.podMonitor.enabled -}}
{{- range $cluster := include "podspan.hasCluster" . | empty | ternary (list false) (list false true) }}
{{- with $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ print (include "podspan.name" .) ($cluster | ternary "-cluster" "") | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include ($cluster | ternary "podspan.clusterSelector" "podspan.selector") . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ quote .Values.podMonitor.interval }}
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ $cluster | ternary "podspan-cluster" "podspan" }}
        - action: replace
          sourceLabels: [{{ $cluster | ternary "__meta_kubernetes_pod_name" "__meta_kubernetes_pod_node_name" }}]
          targetLabel: instance
        # `namespace` must mean the started pod's, never the agent's. Without `pod`, a node's series outlive an upgrade.
        - action: labeldrop
          regex: namespace|pod|container|endpoint
{{- end }}
{{- end }}
{{- end }}
