apiVersion: v1
kind: ConfigMap
metadata: {name: istio-ca-root-cert}
data: {root-cert.pem: x}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: reviews}
spec:
  selector: {matchLabels: {app: reviews}}
  template:
    metadata: {labels: {app: reviews}, annotations: {sidecar.istio.io/status: '{"initContainers":["istio-init"],"containers":["istio-proxy"]}'}}
    spec:
      terminationGracePeriodSeconds: 1
      initContainers:
      - {name: copy-config, image: "localhost:5000/app:1", command: [sh, -c, "true"]}
      - name: istio-init
        image: localhost:5000/proxyv2:ms1000
        command: [sleep, "0.2"]
        securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW], drop: [ALL]}, runAsUser: 0}
      containers:
      - name: istio-proxy   # holdApplicationUntilProxyStarts
        image: localhost:5000/proxyv2:ms1000
        command: [sh, -c, "sleep 4; mkdir -p /tmp/w/healthz; echo ok >/tmp/w/healthz/ready; exec httpd -f -p 15021 -h /tmp/w"]
        lifecycle: {postStart: {exec: {command: [sh, -c, "until wget -q -O- 127.0.0.1:15021/healthz/ready; do sleep 0.2; done"]}}}
        env:
        - {name: INSTANCE_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: ISTIO_CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
        startupProbe: {httpGet: {path: /healthz/ready, port: 15021}, periodSeconds: 1, failureThreshold: 600, timeoutSeconds: 3}
        readinessProbe: {httpGet: {path: /healthz/ready, port: 15021}, periodSeconds: 15, failureThreshold: 4, timeoutSeconds: 3}
        resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {cpu: "2", memory: 1Gi}}
        volumeMounts: [{name: istio-token, mountPath: /var/run/secrets/tokens}, {name: istiod-ca-cert, mountPath: /var/run/secrets/istio}, {name: istio-envoy, mountPath: /etc/istio/proxy}]
      - name: reviews
        image: localhost:5000/reviews:ms1500
        command: [sh, -c, "wget -q -O- 127.0.0.1:15021/healthz/ready || exit 1; sleep 4; echo ok >/tmp/index.html; exec httpd -f -p 9080 -h /tmp"]
        readinessProbe: {httpGet: {path: /, port: 9080}, periodSeconds: 2}
      volumes:
      - {name: istio-envoy, emptyDir: {medium: Memory}}
      - {name: istio-token, projected: {sources: [{serviceAccountToken: {audience: istio-ca, expirationSeconds: 43200, path: istio-token}}]}}
      - {name: istiod-ca-cert, configMap: {name: istio-ca-root-cert}}
