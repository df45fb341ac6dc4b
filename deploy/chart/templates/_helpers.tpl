{{- define "podspan.name" -}}
{{- contains "podspan" .Release.Name | ternary .Release.Name (printf "%s-podspan" .Release.Name) -}}
{{- end }}

{{- define "podspan.selector" -}}
app.kubernetes.io/name: podspan
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Takes the root context and more labels, which cannot replace ours. */}}
{{- define "podspan.labelsWith" -}}
{{- $root := first . -}}
{{- $ours := include "podspan.selector" $root | fromYaml -}}
{{- merge $ours (dict "app.kubernetes.io/version" $root.Chart.AppVersion) (last . | default dict) | toYaml -}}
{{- end }}

{{- define "podspan.labels" -}}
{{- include "podspan.labelsWith" (list . dict) -}}
{{- end }}

{{- define "podspan.image" -}}
{{- with .Values.image -}}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end }}

{{/* The sources that run, as a JSON list. All access follows from it. */}}
{{- define "podspan.sources" -}}
{{- $possible := list "cri" "containerd" "files" "events" "ports" "cgroups" -}}
{{- if eq .Values.mode "restricted" -}}
{{-   $possible = list "events" -}}
{{- else if has .Values.host.preset (list "crio" "openshift") -}}
{{-   $possible = without $possible "containerd" -}}
{{- end -}}
{{- /* A release that turned off every host mount before this source existed must not gain one. */ -}}
{{- if not (or .Values.sources.cri .Values.sources.containerd .Values.sources.files) -}}
{{-   $possible = without $possible "cgroups" -}}
{{- end -}}
{{- $sources := list "pods" -}}
{{- range $possible -}}
{{-   if dig . true $.Values.sources }}{{ $sources = append $sources . }}{{ end -}}
{{- end -}}
{{- toJson $sources -}}
{{- end }}

{{/*
What the sources and the state need of the node, as a JSON list. Each directory has the same path in the container.

A bind mount copies the mounts beneath it, and would keep them alive after the node has let them go. So each
directory that has any (volumes, root filesystems, network namespaces) follows the node's mounts. The socket
comes with its directory, since a restarted runtime makes a new one.
*/}}
{{- define "podspan.hostMounts" -}}
{{- $sources := include "podspan.sources" . | fromJsonArray -}}
{{- $presets := .Files.Get "presets.yaml" | fromYaml -}}
{{- $paths := merge dict .Values.host.paths (get $presets .Values.host.preset) $presets.containerd -}}
{{- $mounts := list -}}
{{- if or (has "cri" $sources) (has "containerd" $sources) -}}
{{-   $directory := dir $paths.runtimeSocket -}}
{{-   if has $directory (list "/" "/run" "/var/run") -}}
{{-     fail (printf "host.paths.runtimeSocket would mount all of %s: name the socket in the runtime's own directory" $directory) -}}
{{-   end -}}
{{-   $mounts = append $mounts (dict "name" "runtime-socket" "path" $directory "setting" $paths.runtimeSocket "follow" true) -}}
{{- end -}}
{{- if has "files" $sources -}}
{{-   $mounts = append $mounts (dict "name" "kubelet-root" "path" $paths.kubeletRoot "follow" true) -}}
{{-   $mounts = append $mounts (dict "name" "pod-log-root" "path" $paths.podLogRoot "create" true) -}}
{{-   $mounts = append $mounts (dict "name" "container-log-root" "path" $paths.containerLogRoot "create" true) -}}
{{-   $mounts = append $mounts (dict "name" "cni-results-root" "path" $paths.cniResultsRoot "create" true) -}}
{{-   $mounts = append $mounts (dict "name" "netns-root" "path" $paths.netnsRoot "create" true "follow" true) -}}
{{-   $mounts = append $mounts (dict "name" "multus-root" "path" $paths.multusRoot "create" true) -}}
{{-   with $paths.crioContainerRoot -}}
{{-     $mounts = append $mounts (dict "name" "crio-container-root" "path" . "create" true "follow" true) -}}
{{-   end -}}
{{-   with $paths.crioPullRoot -}}
{{-     $mounts = append $mounts (dict "name" "crio-pull-root" "path" . "follow" true) -}}
{{-   end -}}
{{- end -}}
{{- if has "cgroups" $sources -}}
{{-   $mounts = append $mounts (dict "name" "cgroup-root" "path" $paths.cgroupRoot) -}}
{{- end -}}
{{- if and $mounts (dig "state" true .Values.host) -}}
{{-   $mounts = append $mounts (dict "name" "state-dir" "path" $paths.stateDir "create" true "write" true) -}}
{{- end -}}
{{- toJson $mounts -}}
{{- end }}

{{/* The user of a pod that needs no root. OpenShift refuses one from outside the namespace's range, and picks its own. */}}
{{- define "podspan.nonRoot" -}}
runAsNonRoot: true
{{- if ne .Values.host.preset "openshift" }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
{{- end }}

{{/* What the schema cannot say in plain words. */}}
{{- define "podspan.check" -}}
{{- $sources := include "podspan.sources" . | fromJsonArray -}}
{{- if and .Values.hostNetwork (eq .Values.mode "restricted") -}}
{{-   fail "mode=restricted has no host access: set hostNetwork=false or mode=host" -}}
{{- end -}}
{{- if and (has "ports" $sources) (not (has "cri" $sources)) -}}
{{-   fail "sources.ports learns each pod's process from the runtime: set sources.cri=true or sources.ports=false" -}}
{{- end -}}
{{- if eq (int .Values.metrics.port) (int .Values.api.port) -}}
{{-   fail "metrics.port and api.port are the same: change one" -}}
{{- end -}}
{{- if and .Values.prometheusRule.unscheduled (not .Values.prometheusRule.enabled) -}}
{{-   fail "prometheusRule.unscheduled adds to the PrometheusRule: set prometheusRule.enabled=true" -}}
{{- end -}}
{{- end }}

{{/* Not the agents' name, or their DaemonSet and `explain` would take its pods for agents. */}}
{{- define "podspan.clusterSelector" -}}
app.kubernetes.io/name: podspan-cluster
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Empty unless it is on. The values of an earlier release have no `cluster`. */}}
{{- define "podspan.hasCluster" -}}
{{- if (.Values.cluster).enabled }}true{{ end -}}
{{- end }}

{{/* The share of startups that may miss the objective. */}}
{{- define "podspan.errorBudget" -}}
{{- subf 1 ((.Values.slo).target | default 0.99) -}}
{{- end }}

{{/* OpenShift's Prometheus puts the agent's namespace in `namespace`, and moves the started pod's. Takes the root context and a text. */}}
{{- define "podspan.withPodsNamespace" -}}
{{- $text := last . -}}
{{- if eq (first .).Values.host.preset "openshift" -}}
{{-   $text = regexReplaceAll "namespace(,\\s+workload)" $text "exported_namespace${1}" | replace "{{namespace}}" "{{exported_namespace}}" -}}
{{-   $text = regexReplaceAll "labels\\.namespace(\\s+}}(\\s+with|\\s+that|/{{\\s+.labels\\.workload))" $text "labels.exported_namespace${1}" -}}
{{- end -}}
{{- $text -}}
{{- end }}
