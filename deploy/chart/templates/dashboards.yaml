{{- if .Values.dashboards.enabled }}
{{- range list "fleet" "steps" "agent" }}
{{- $dashboard := $.Files.Get (printf "dashboards/%s.json" .) }}
{{- /* OpenShift's Prometheus puts the agent's namespace in `namespace`, and moves the started pod's. */}}
{{- if eq $.Values.host.preset "openshift" }}
{{-   $dashboard = $dashboard | replace "namespace, workload" "exported_namespace, workload" | replace "{{namespace}}" "{{exported_namespace}}" }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard-%s" (include "podspan.name" $) . | quote }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "podspan.labelsWith" (list $ $.Values.dashboards.labels) | nindent 4 }}
  {{- with $.Values.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  podspan-{{ . }}.json: |
    {{- required "the chart's link to dashboards is broken: use a whole checkout" $dashboard | trim | nindent 4 }}
{{- end }}
{{- end }}
