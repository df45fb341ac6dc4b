# Each container takes half a second to pass its probe, and notes each turn in its life.
apiVersion: v1
kind: Pod
metadata: {name: sidecars}
spec:
  terminationGracePeriodSeconds: 5
  volumes: [{name: notes, hostPath: {path: /run/notes, type: DirectoryOrCreate}}]
  initContainers:
    - &member
      name: first
      restartPolicy: Always
      env: [{name: NAME, value: first}]
      startupProbe: {tcpSocket: {port: 9001}, periodSeconds: 1, failureThreshold: 10}
      image: localhost:5000/app:1
      command: &serve
        - sh
        - -c
        - |
          note() { echo "$NAME $1" >>/notes/sidecars; }
          trap 'sleep 0.2; note stopped; exit' TERM
          note started
          sleep 0.5
          note serving
          touch /tmp/healthy
          httpd -f -p "$0" -h /tmp & wait
      args: ["9001"]
      lifecycle: &hooks {preStop: {exec: {command: [sh, -c, 'echo "$NAME preStop" >>/notes/sidecars']}}}
      volumeMounts: &mounts [{name: notes, mountPath: /notes}]
    - <<: *member
      name: second
      env: [{name: NAME, value: second}]
      args: ["9002"]
      startupProbe: {exec: {command: [test, -e, /tmp/healthy]}, periodSeconds: 1, failureThreshold: 10}
  containers:
    - name: app
      image: localhost:5000/app:1
      env: [{name: NAME, value: app}]
      command: *serve
      args: ["8080"]
      ports: [{name: http, containerPort: 8080}]
      readinessProbe: {httpGet: {port: http, path: /healthy}, periodSeconds: 1}
      lifecycle: *hooks
      volumeMounts: *mounts
