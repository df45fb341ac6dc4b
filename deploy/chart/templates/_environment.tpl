{{/* The agent's settings. They are variables so that extraEnv can replace any. */}}
{{- define "podspan.environment" -}}
{{- $settings := dict
  "PODSPAN_SOURCES" (include "podspan.sources" . | fromJsonArray | join ",")
  "PODSPAN_METRICS_LISTEN" (printf "%s:%d" .Values.metrics.address (int .Values.metrics.port))
  "PODSPAN_API_LISTEN" (printf "127.0.0.1:%d" (int .Values.api.port))
  "PODSPAN_METRIC_LABELS" (join "," .Values.metrics.labels)
  "PODSPAN_SLO_OBJECTIVE" .Values.sloObjective
  "PODSPAN_SLO_EXCLUDE_NAMESPACE" (join "," (.Values.slo).excludeNamespaces)
-}}
{{- if (.Values.podEvents).enabled -}}
{{-   $_ := set $settings "PODSPAN_POD_EVENTS" true -}}
{{-   $_ := set $settings "PODSPAN_POD_EVENTS_SLOWER_THAN" .Values.podEvents.slowerThan -}}
{{-   $_ := set $settings "PODSPAN_POD_EVENTS_PER_MINUTE" (int .Values.podEvents.perMinute) -}}
{{- end -}}
{{- if hasKey .Values.host "historyMiB" -}}
{{-   $_ := set $settings "PODSPAN_HISTORY_BYTES" (toString (mul .Values.host.historyMiB 1048576)) -}}
{{- end -}}
{{- range include "podspan.hostMounts" . | fromJsonArray -}}
{{-   $_ := set $settings (printf "PODSPAN_%s" (.name | upper | replace "-" "_")) (.setting | default .path) -}}
{{- end -}}
{{- $stateful := hasKey $settings "PODSPAN_STATE_DIR" -}}
{{- range .Values.extraEnv }}{{ $stateful = or $stateful (eq .name "PODSPAN_STATE_DIR") }}{{ end -}}
{{- $_ := set $settings "PODSPAN_NO_STATE" (not $stateful) -}}
{{- include "podspan.sharedEnvironment" (list . $settings .Values.extraEnv) -}}
{{- end }}

{{/* What the agent and `podspan cluster` share. Takes the root context, its own settings and its extra variables. */}}
{{- define "podspan.sharedEnvironment" -}}
{{- $settings := index . 1 -}}
{{- $extra := last . -}}
{{- with $root := first . -}}
{{- $_ := merge $settings (dict
  "PODSPAN_MAX_LABEL_VALUES" (toJson .Values.metrics.maxLabelValues)
  "PODSPAN_NATIVE_HISTOGRAMS" .Values.metrics.nativeHistograms
  "PODSPAN_STUCK_AFTER" .Values.stuckAfter
  "PODSPAN_TRACE_SAMPLE_RATIO" (toJson .Values.traces.sampleRatio)
  "PODSPAN_TRACE_KEEP_SLOWER_THAN" .Values.traces.keepSlowerThan
  "PODSPAN_EXCLUDE_NAMESPACE" (join "," .Values.traces.excludeNamespaces)
  "PODSPAN_TRACE_URL" .Values.traceUrl
  "PODSPAN_LOG_FORMAT" .Values.logFormat
) -}}
{{- with .Values.otlp.endpoint -}}
{{-   $_ := set $settings "OTEL_EXPORTER_OTLP_ENDPOINT" . -}}
{{-   $_ := set $settings "OTEL_EXPORTER_OTLP_PROTOCOL" $root.Values.otlp.protocol -}}
{{- end -}}
{{- $attributes := list -}}
{{- range $key, $value := .Values.otlp.resourceAttributes -}}
{{-   $attributes = append $attributes (printf "%s=%s" (urlquery $key) (urlquery $value) | replace "+" "%20") -}}
{{- end -}}
{{- $_ := set $settings "OTEL_RESOURCE_ATTRIBUTES" (join "," $attributes) -}}
{{- range $extra }}{{ $_ := unset $settings .name }}{{ end -}}
- name: NODE_NAME
  valueFrom:
    fieldRef:
      fieldPath: spec.nodeName
- name: NODE_IP
  valueFrom:
    fieldRef:
      fieldPath: status.hostIP
{{- range $name, $value := $settings }}
{{- if $value }}
- name: {{ $name }}
  value: {{ quote $value }}
{{- end }}
{{- end }}
{{- if .Values.otlp.headersSecret.name }}
- name: OTEL_EXPORTER_OTLP_HEADERS
  valueFrom:
    secretKeyRef:
      {{- toYaml .Values.otlp.headersSecret | nindent 6 }}
{{- end }}
{{- with $extra }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
