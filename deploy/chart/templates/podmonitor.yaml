{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "podspan.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labelsWith" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podspan.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ quote .Values.podMonitor.interval }}
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: podspan
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        # `namespace` must mean the started pod's, never the agent's. Without `pod`, a node's series outlive an upgrade.
        - action: labeldrop
          regex: namespace|pod|container|endpoint
{{- end }}
