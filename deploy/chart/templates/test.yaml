{{- /* `helm test`. Its rights exist only while it runs. One name serves all, since `--logs` takes each for a pod's. */ -}}
{{- $name := printf "%s-status.%s" (include "podspan.name" .) .Release.Namespace -}}
{{- $labels := dict "app.kubernetes.io/name" "podspan-status" "app.kubernetes.io/instance" .Release.Name -}}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" "helm.sh/hook-weight" "-1" -}}
{{- $global := dict "name" $name "labels" $labels "annotations" $hook -}}
{{- $local := merge (dict "namespace" .Release.Namespace) $global -}}
{{- $nodes := list -}}
{{- range $key, $value := .Values.nodeSelector }}{{ $nodes = append $nodes (printf "%s=%s" $key $value) }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $local | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $local | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $global | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
{{- range $kind, $metadata := dict "Role" $local "ClusterRole" $global }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- /* It stays, for its log. */}}
  {{- $kept := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
  {{- dict "name" $name "namespace" .Release.Namespace "labels" $labels "annotations" $kept | toYaml | nindent 2 }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ quote $name }}
  enableServiceLinks: false
  {{- range $field, $value := pick .Values "tolerations" "nodeSelector" "imagePullSecrets" }}
  {{- if $value }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  securityContext:
    {{- include "podspan.nonRoot" . | nindent 4 }}
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: status
      image: {{ include "podspan.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      args:
        - status
        - {{ printf "--agent-namespace=%s" .Release.Namespace | quote }}
        - {{ printf "--selector=%s" (join "," $nodes) | quote }}
      resources:
        requests: {cpu: 50m, memory: 32Mi}
        limits: {memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      terminationMessagePolicy: FallbackToLogsOnError
