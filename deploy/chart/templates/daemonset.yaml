{{- include "podspan.check" . -}}
{{- $sources := include "podspan.sources" . | fromJsonArray -}}
{{- $mounts := include "podspan.hostMounts" . | fromJsonArray -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "podspan.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "podspan.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podspan.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ toJson .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "podspan.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "podspan.name" . | quote }}
      enableServiceLinks: false
      {{- if has "ports" $sources }}
      hostPID: true
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $field, $value := pick .Values "priorityClassName" "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        {{- if $mounts }}
        # Root owns the socket and the directories, and so needs no capability to read them.
        runAsUser: 0
        runAsGroup: 0
        {{- with .Values.host.seLinuxOptions | default (eq .Values.host.preset "openshift" | ternary (dict "type" "spc_t") dict) }}
        seLinuxOptions:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- else }}
        {{- include "podspan.nonRoot" . | nindent 8 }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: podspan
          image: {{ include "podspan.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [watch]
          env:
            {{- include "podspan.environment" . | nindent 12 }}
          ports:
            - name: metrics
              containerPort: {{ int .Values.metrics.port }}
            - name: api
              containerPort: {{ int .Values.api.port }}
          # Both fail only when the engine has stalled. A restart would not mend a source that is down.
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
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or $mounts .Values.extraVolumeMounts }}
          volumeMounts:
            {{- range $mounts }}
            - name: {{ .name }}
              mountPath: {{ quote .path }}
              readOnly: {{ not .write }}
              {{- if .follow }}
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $mounts .Values.extraVolumes }}
      volumes:
        {{- range $mounts }}
        - name: {{ .name }}
          hostPath:
            path: {{ quote .path }}
            type: {{ if .create }}DirectoryOrCreate{{ else }}Directory{{ end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
