{{- /* GKE admits pods of the two system priority classes only in a namespace that has a quota for them. */ -}}
{{- if eq .Values.host.preset "gke" -}}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "podspan.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
spec:
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]
{{- end }}
