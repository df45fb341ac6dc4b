{{- if .Values.dashboards.enabled }}
{{- range list "fleet" "steps" "agent" }}
{{- $dashboard := $.Files.Get (printf "dashboards/%s.json" .) }}
{{- $budget := include "podspan.errorBudget" $ }}
{{- $dashboard = $dashboard | replace "/ 0.01" (print "/ " $budget) | replace "\"value\": 0.99," (printf "\"value\": %v," (subf 1 $budget)) }}
{{- $dashboard = include "podspan.withPodsNamespace" (list $ $dashboard) }}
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
