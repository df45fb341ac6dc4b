# Holds a mount and a claim, and stays in its init container unless that has run before in this pod.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: held}
spec: {devices: {requests: [{name: device, exactly: {deviceClassName: lab}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: stuck}
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims: [{name: gpu, resourceClaimName: held}]
  volumes:
    - {name: notes, hostPath: {path: /run/notes, type: DirectoryOrCreate}}
    - {name: scratch, emptyDir: {}}
    - {name: data, csi: {driver: csi.lab.test}}
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      command: [sh, -c, "trap 'exit 1' TERM; test -e /x/tried || { touch /x/tried /notes/stuck; sleep inf & wait; }"]
      resources: {claims: [{name: gpu}]}
      volumeMounts: [{name: notes, mountPath: /notes}, {name: scratch, mountPath: /x}, {name: data, mountPath: /d}]
  containers:
    - {name: app, image: "localhost:5000/app:1", command: [sh, -c, "trap exit TERM; sleep inf & wait"]}
