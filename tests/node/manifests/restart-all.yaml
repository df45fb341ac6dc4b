# The trigger asks once for every container to be restarted. Each round, `setup` notes what it finds.
apiVersion: v1
kind: Pod
metadata: {name: restart-all}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  volumes:
    - {name: notes, hostPath: {path: /run/notes, type: DirectoryOrCreate}}
    - {name: logs, hostPath: {path: /var/log/pods}}
    - {name: scratch, emptyDir: {}}
  initContainers:
    - name: setup
      image: localhost:5000/app:1
      command:
        - sh
        - -c
        - |
          echo `hostname -i` `readlink /proc/self/ns/net` `ls /x` `cat /logs/*restart-all*/trigger/0.log` >>/notes/restart-all
      volumeMounts:
        - {name: notes, mountPath: /notes}
        - {name: logs, mountPath: /logs, readOnly: true}
        - {name: scratch, mountPath: /x}
    - name: sidecar
      image: localhost:5000/app:1
      restartPolicy: Always
      command: &idle [sh, -c, "trap exit TERM; sleep inf & wait"]
  containers:
    - name: trigger
      image: localhost:5000/app:1
      restartPolicy: Never
      restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [88]}}]
      command:
        - sh
        - -c
        - |
          test -e /x/tried || { touch /x/tried; echo farewell; sleep 0.7; exit 88; }
          trap exit TERM; touch /tmp/healthy; sleep inf & wait
      readinessProbe: {exec: {command: [test, -e, /tmp/healthy]}, periodSeconds: 1}
      volumeMounts: [{name: scratch, mountPath: /x}]
    - {name: bystander, image: "localhost:5000/app:1", command: *idle}
