# A hostPath claim gets no directory. Of two claims the first hangs, and its directory sorts last.
# The scheduler backs off from a pod whose claim is not yet bound, so each pod's 6 s count from its own scheduling.
# after 0 printf '%s\n' one-hangs local-and-hung | xargs -P 2 -I @ ./act delete-scheduled @ 6
# expect local-and-slow volume/local 0 0.1
# absent local-and-slow volume.attach
# absent local-and-hung volume.attach
# expect one-hangs volume/second 0 1
# expect one-hangs volume/first 3 9
# outcomes one-hangs deleted
# outcomes local-and-hung deleted
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-local}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: local}
  hostPath: {path: /run/local, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: local}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: pv-local}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-z}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: hangs}
  csi: {driver: csi.lab.test, volumeHandle: hangs, volumeAttributes: {delayMs: "12000"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: hangs}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: pv-z}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-a}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: mounts}
  csi: {driver: csi.lab.test, volumeHandle: mounts, volumeAttributes: {delayMs: "100"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: mounts}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: pv-a}
---
apiVersion: v1
kind: Pod
metadata: {name: local-and-slow}
spec:
  volumes:
    - {name: local, persistentVolumeClaim: {claimName: local}}
    - {name: slow, csi: {driver: csi.lab.test, volumeAttributes: {delayMs: "3000"}}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: local, mountPath: /local}, {name: slow, mountPath: /slow}]
---
apiVersion: v1
kind: Pod
metadata: {name: local-and-hung}
spec:
  volumes:
    - {name: local, persistentVolumeClaim: {claimName: local}}
    - {name: slow, csi: {driver: csi.lab.test, volumeAttributes: {delayMs: "12000"}}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: local, mountPath: /local}, {name: slow, mountPath: /slow}]
---
apiVersion: v1
kind: Pod
metadata: {name: one-hangs}
spec:
  volumes:
    - {name: first, persistentVolumeClaim: {claimName: hangs}}
    - {name: second, persistentVolumeClaim: {claimName: mounts}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: first, mountPath: /first}, {name: second, mountPath: /second}]
