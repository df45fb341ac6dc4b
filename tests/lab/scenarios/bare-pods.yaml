# Pods that skip a step, or whose volume leaves nothing on disk.
# absent host-network network
# attribute host-network sandbox podspan.host_network true
# absent no-token volume
# absent no-token wait.volume_poll
# expect host-path volume/data 0 0.3
apiVersion: v1
kind: Pod
metadata: {name: host-network}
spec:
  hostNetwork: true
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: no-token}
spec:
  automountServiceAccountToken: false
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: host-path}
spec:
  volumes: [{name: data, hostPath: {path: /run/host-path, type: DirectoryOrCreate}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: data, mountPath: /d}]
