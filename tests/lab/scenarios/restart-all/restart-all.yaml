# RestartAllContainers before Ready is a further attempt, and after it a new startup.
# after 4 kubectl wait pod/all-late --for 'jsonpath={.status.containerStatuses[0].restartCount}=1'
# outcomes all-early ready
# triggers all-early -
# expect all-early teardown 1.9 3.5
# expect all-early init/setup 0.35 0.7
# outcomes all-late ready ready
# triggers all-late - restart_all_containers
apiVersion: v1
kind: Pod
metadata: {name: all-early}
spec:
  restartPolicy: Never
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - {name: setup, image: "localhost:5000/app:1", command: [sleep, "0.2"]}
    - name: watcher
      image: localhost:5000/app:1
      restartPolicy: Always
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; sleep 3; exit 88; }; touch /x/again; exec sleep inf"]
      restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [88]}}]
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers:
    - name: train
      image: localhost:5000/app:1
      readinessProbe: {exec: {command: [test, -e, /x/again]}, periodSeconds: 1}
      volumeMounts: [{name: scratch, mountPath: /x}]
---
apiVersion: v1
kind: Pod
metadata: {name: all-late}
spec:
  restartPolicy: Never
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - {name: setup, image: "localhost:5000/app:1", command: [sleep, "0.2"]}
    - name: watcher
      image: localhost:5000/app:1
      restartPolicy: Always
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; sleep 5; exit 88; }; touch /x/again; exec sleep inf"]
      restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [88]}}]
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers:
    - name: train
      image: localhost:5000/app:1
