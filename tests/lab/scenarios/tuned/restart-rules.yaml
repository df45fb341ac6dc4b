# An init container with a restart policy or a rule of its own is no sidecar: the app waits for its exit.
# expect own-never init/migrate 0.9 1.3
# outcomes own-never ready
# fails own-on-failure init/migrate exited
# outcomes own-on-failure ready
# fails own-rule init/migrate exited
# attribute own-rule init/migrate process.exit.code 42
# outcomes own-rule ready
# outcomes gives-up failed
apiVersion: v1
kind: Pod
metadata: {name: own-never}
spec:
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      restartPolicy: Never
      command: [sleep, "1"]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: own-on-failure}
spec:
  restartPolicy: Never
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      restartPolicy: OnFailure
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; exit 3; }"]
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: own-rule}
spec:
  restartPolicy: Never
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      restartPolicy: Never
      restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; exit 42; }"]
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: gives-up}
spec:
  restartPolicy: Never
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      restartPolicy: Never
      restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]
      command: [sh, -c, "exit 7"]
  containers: [{name: app, image: "localhost:5000/app:1"}]
