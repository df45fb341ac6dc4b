# The kubelet may make one request a second, and a status takes two. The containers run long before anyone is told.
# expect unheard-a wait.status_update 0.5 30
# expect unheard-b wait.status_update 0.5 30
# expect unheard-probe wait.status_update 0.5 30
# uncertain unheard-probe readiness_probe
apiVersion: v1
kind: Pod
metadata: {name: unheard-a}
spec:
  automountServiceAccountToken: false
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: unheard-b}
spec:
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: unheard-probe}
spec:
  automountServiceAccountToken: false
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [httpd, -f, -p, "8080"]
      readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
