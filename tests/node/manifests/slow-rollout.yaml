# Where its requests fill the nodes, each new pod waits for an old one, which ignores SIGTERM after its hook.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  minReadySeconds: 15
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
      - name: app
        image: localhost:5000/web:v1
        command: [sh, -c, "sleep 3; echo ok >/tmp/index.html; httpd -f -p 8080 -h /tmp"]
        resources: {requests: {cpu: 500m}}
        readinessProbe: {httpGet: {port: 8080, path: /}, initialDelaySeconds: 5, periodSeconds: 10}
        lifecycle: {preStop: {exec: {command: [sleep, "10"]}}}
