{{- if include "podspan.hasCluster" . -}}
{{- $name := printf "%s-cluster" (include "podspan.name" .) -}}
{{- $clusterName := printf "%s.%s" $name .Release.Namespace -}}
{{- $labels := include "podspan.labels" . | fromYaml | merge (include "podspan.clusterSelector" . | fromYaml) -}}
{{- $settings := dict
  "PODSPAN_METRICS_LISTEN" (printf "%s:9466" .Values.metrics.address)
  "PODSPAN_OWN_POD" (printf "%s/$(POD_NAME)" .Release.Namespace)
  "PODSPAN_EVENTS_PER_MINUTE" (.Values.sources.events | ternary "" "0")
-}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- toYaml $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions]
    verbs: [list, watch]
  {{- if .Values.sources.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $clusterName }}
  labels:
    {{- toYaml $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ quote $clusterName }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ .Values.cluster.replicas | default 1 | int }}
  selector:
    matchLabels:
      {{- include "podspan.clusterSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (deepCopy $labels) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ quote $name }}
      enableServiceLinks: false
      {{- $placement := pick .Values.cluster "priorityClassName" "tolerations" "nodeSelector" "affinity" }}
      {{- range $field, $value := merge $placement (pick .Values "imagePullSecrets") }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- include "podspan.nonRoot" . | nindent 8 }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: podspan
          image: {{ include "podspan.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [cluster]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- include "podspan.sharedEnvironment" (list . $settings .Values.cluster.extraEnv) | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 9466
            - name: api
              containerPort: 9467
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          {{- with .Values.cluster.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.extraVolumeMounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with .Values.extraVolumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
