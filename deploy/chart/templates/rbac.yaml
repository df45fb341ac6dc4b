{{- $name := include "podspan.name" . -}}
{{- /* Releases of one name in two namespaces must not share cluster-wide objects. */ -}}
{{- $clusterName := printf "%s.%s" $name .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Its own, once, to split a pod's wait for a new node.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  {{- if .Values.sources.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Those of a pod that stalls with several, to tell which volume is which.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  {{- end }}
  {{- if (.Values.podEvents).enabled }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if and (eq .Values.host.preset "openshift") (eq .Values.mode "host") }}
  # No other built-in constraint allows host mounts, hostPID and a seccomp profile together.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $clusterName }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ quote .Release.Namespace }}
