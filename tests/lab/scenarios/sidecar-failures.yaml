# One sidecar is killed for failing its startup probe. Another dies after the app began, and holds back only Ready.
# fails deaf-sidecar startup_probe/proxy probe_failed
# outcomes deaf-sidecar ready
# fails late-crash run/proxy exited
# expect late-crash start/app 0.001 0.5
# outcomes late-crash ready
apiVersion: v1
kind: Pod
metadata: {name: deaf-sidecar}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: proxy
      image: localhost:5000/app:1
      restartPolicy: Always
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; exec sleep inf; }; exec httpd -f -p 9000"]
      startupProbe: {tcpSocket: {port: 9000}, periodSeconds: 1, failureThreshold: 2}
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: late-crash}
spec:
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: proxy
      image: localhost:5000/app:1
      restartPolicy: Always
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; sleep 3; exit 1; }; exec sleep inf"]
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "sleep 5; exec httpd -f -p 8080"]
      readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
