# Pods that invite a wrong answer. One pulls an image twice, one has two exec probes, and one a hook that outlasts it.
# One exits with 137 by itself, one lacks its optional volumes, and one has a probe that times out.
# absent twice wait.pull_queue/second
# absent quick-hook wait.backoff
# expect long-hook post_start/app 5.9 6.1
# outcomes exit-137 failed
apiVersion: v1
kind: Pod
metadata: {name: twice}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - {name: first, image: "localhost:5000/twice:ms1500", imagePullPolicy: Always}
  - {name: second, image: "localhost:5000/twice:ms1500", imagePullPolicy: Always}
  - {name: third, image: "localhost:5000/twice:ms1500"}
---
apiVersion: v1
kind: Pod
metadata: {name: quick-hook}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: localhost:5000/app:1
    lifecycle: {postStart: {exec: {command: ["true"]}}}
    livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 100}
    readinessProbe: {exec: {command: ["test", "-e", "/tmp/up"]}, periodSeconds: 1, successThreshold: 2}
    command: [sh, -c, "mkdir -p /tmp; sleep 3; touch /tmp/up; sleep inf"]
---
apiVersion: v1
kind: Pod
metadata: {name: long-hook}
spec:
  terminationGracePeriodSeconds: 5
  volumes: [{name: scratch, emptyDir: {}}]
  containers:
  - name: app
    image: localhost:5000/app:1
    command: [sh, -c, "test -e /x/tried && exec httpd -f; touch /x/tried; sleep 1; exit 1"]
    volumeMounts: [{name: scratch, mountPath: /x}]
    lifecycle: {postStart: {sleep: {seconds: 3}}}
    readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: exit-137}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: localhost:5000/app:1
    command: [sh, -c, "sleep 2; exit 137"]
    startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 30}
---
apiVersion: v1
kind: Pod
metadata: {name: optional}
spec:
  terminationGracePeriodSeconds: 1
  hostNetwork: true
  volumes:
  - {name: a, configMap: {name: nope, optional: true}}
  - {name: b, secret: {secretName: nope, optional: true}}
  - {name: unused, emptyDir: {}}
  containers:
  - name: app
    image: localhost:5000/app:1
    volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}]
---
apiVersion: v1
kind: Pod
metadata: {name: slow-exec}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: localhost:5000/app:1
    command: [sh, -c, "mkdir -p /tmp; sleep 5; touch /tmp/up; sleep inf"]
    readinessProbe: {exec: {command: [sh, -c, "test -e /tmp/up || sleep 2"]}, periodSeconds: 1}
