{{- /* The roles of people who run explain, top and status. With no groups named, they are there to be bound. */ -}}
{{- $name := printf "%s-user" (include "podspan.name" .) -}}
{{- $clusterName := printf "%s.%s" $name .Release.Namespace -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # So that status notices a node with no agent.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # So that explain can say why a Deployment has no pods.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- range $kind, $role := (.Values.users).groups | empty | ternary (dict) (dict "ClusterRole" $clusterName "Role" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $role }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "podspan.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $role }}
subjects:
  {{- range $.Values.users.groups }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ quote . }}
  {{- end }}
{{- end }}
