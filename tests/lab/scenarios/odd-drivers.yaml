# A mount that times out keeps its directory, here after an attach. A driver may mount first and fetch afterwards.
# fails timed-out volume/data timeout
# expect timed-out volume.attach/data 1.5 14
# expect timed-out wait.backoff/data 1.4 1.9
# expect fetches volume/vault 1.9 2.3
# absent fetches volume.ownership
# fails fetch-fails volume/vault mount_failed
# expect fetch-owned volume.mount/vault 1.4 1.8
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-times-out}
spec:
  capacity: {storage: 1Mi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: times-out}
  csi: {driver: disk.lab.test, volumeHandle: times-out, volumeAttributes: {delayMs: "700", failures: "2", failWith: DEADLINE_EXCEEDED}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: times-out}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, volumeName: pv-times-out}
---
apiVersion: v1
kind: Pod
metadata: {name: timed-out}
spec:
  volumes:
    - {name: data, persistentVolumeClaim: {claimName: times-out}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: data, mountPath: /data}]
---
apiVersion: v1
kind: Pod
metadata: {name: fetches}
spec:
  volumes:
    - {name: vault, csi: {driver: csi.lab.test, volumeAttributes: {fetchMs: "2000"}}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: vault, mountPath: /vault}]
---
apiVersion: v1
kind: Pod
metadata: {name: fetch-fails}
spec:
  volumes:
    - {name: vault, csi: {driver: csi.lab.test, volumeAttributes: {fetchMs: "600", failures: "1"}}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: vault, mountPath: /vault}]
---
apiVersion: v1
kind: Pod
metadata: {name: fetch-owned}
spec:
  securityContext: {fsGroup: 2000}
  volumes:
    - {name: vault, csi: {driver: csi.lab.test, volumeAttributes: {fetchMs: "1500", files: "4000"}}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: vault, mountPath: /vault}]
