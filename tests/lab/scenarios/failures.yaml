# A mount, a claim, a configuration and a hook that fail and then succeed, and a command that does not exist.
# An update to a pod makes the kubelet try again at once; it would leave the claim for over a minute.
# after 5 kubectl create secret generic password --from-literal value=a
# after 9 kubectl annotate pod bad-device lab.test/retry=now
# after 9 kubectl annotate pod no-secret lab.test/retry=now
# fails bad-mount volume/data mount_failed
# expect bad-mount wait.backoff/data 3 5
# fails bad-device dra prepare_failed
# expect bad-device wait.backoff 6 10
# fails no-secret create/app config_invalid
# expect no-secret wait.backoff/app 5 10
# fails bad-hook post_start/app hook_failed
# outcomes bad-hook ready
# containerd: fails no-command start/app runtime_failed
# containerd: outcomes no-command failed
# CRI-O looks for the command as it creates the container, which the kubelet tries for ever.
# crio: after 9 kubectl delete pod no-command
# crio: fails no-command create/app runtime_failed
# crio: outcomes no-command deleted
apiVersion: v1
kind: Pod
metadata: {name: bad-mount}
spec:
  volumes: [{name: data, csi: {driver: csi.lab.test, volumeAttributes: {failures: "3", delayMs: "200"}}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: data, mountPath: /d}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu-drafail1-dra300}
spec: {devices: {requests: [{name: device, exactly: {deviceClassName: lab}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: bad-device}
spec:
  resourceClaims: [{name: gpu, resourceClaimName: gpu-drafail1-dra300}]
  containers:
    - name: app
      image: localhost:5000/app:1
      resources: {claims: [{name: gpu}]}
---
apiVersion: v1
kind: Pod
metadata: {name: no-secret}
spec:
  containers:
    - name: app
      image: localhost:5000/app:1
      envFrom: [{secretRef: {name: password}}]
---
apiVersion: v1
kind: Pod
metadata: {name: bad-hook}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: scratch, emptyDir: {}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      lifecycle: {postStart: {exec: {command: [sh, -c, "test -e /x/tried || { touch /x/tried; sleep 0.3; exit 1; }"]}}}
      volumeMounts: [{name: scratch, mountPath: /x}]
---
apiVersion: v1
kind: Pod
metadata: {name: no-command}
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [/nowhere]
