{{- if .Values.prometheusRule.enabled -}}
{{- $groups := (.Files.Get "rules/podspan.rules.yaml" | fromYaml).groups -}}
{{- if .Values.prometheusRule.unscheduled -}}
{{-   $groups = concat $groups (.Files.Get "rules/unscheduled.rules.yaml" | fromYaml).groups -}}
{{- end -}}
{{- if include "podspan.hasCluster" . -}}
{{-   $groups = concat $groups (.Files.Get "rules/cluster.rules.yaml" | fromYaml).groups -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "podspan.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    {{- $rules := required "the chart's link to deploy/rules is broken: use a whole checkout" $groups | toYaml }}
    {{- $rules = $rules | replace "* 0.01" (print "* " (include "podspan.errorBudget" .)) }}
    {{- with .Values.prometheusRule.runbookUrl }}
    {{-   $rules = $rules | replace "docs/runbook.md#" (print . "#") }}
    {{- end }}
    {{- include "podspan.withPodsNamespace" (list . $rules) | nindent 4 }}
{{- end }}
