apiVersion: v1
kind: Pod
metadata: {name: oom-init}
spec:
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      command:
        - sh
        - -c
        - test -e /x/tried || { touch /x/tried; dd if=/dev/zero of=/dev/null bs=128M count=1; sleep 1; }; exit 0
      resources: {limits: {memory: 32Mi}}
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: oom-job}
spec:
  restartPolicy: Never
  containers:
    - name: job
      image: localhost:5000/app:1
      command: [sh, -c, "dd if=/dev/zero of=/dev/null bs=128M count=1; sleep 1; exit 0"]
      resources: {limits: {memory: 32Mi}}
      readinessProbe: {tcpSocket: {port: 8080}}
