# Claimed volumes, whose directories bear the name of the PersistentVolume and not the one in the pod.
# expect attached volume.attach/data 1.5 20
# expect attached volume.mount/data 1.1 1.6
# expect two-claims volume/fast 0.2 0.5
# expect two-claims volume/slow 1.4 1.8
# absent two-claims volume.attach
# expect generic volume/data 0.6 0.9
# expect raw-block volume/data 0.4 1
# outcomes attached ready
# outcomes raw-block ready
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-ledger}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: ledger}
  csi: {driver: disk.lab.test, volumeHandle: ledger, volumeAttributes: {stageMs: "800", delayMs: "300"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: ledger}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: attached}
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: ledger}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: data, mountPath: /d}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-index}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: index}
  csi: {driver: csi.lab.test, volumeHandle: index, volumeAttributes: {delayMs: "200"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: index}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-journal}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: journal}
  csi: {driver: csi.lab.test, volumeHandle: journal, volumeAttributes: {delayMs: "1400"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: journal}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: two-claims}
spec:
  volumes:
    - {name: slow, persistentVolumeClaim: {claimName: journal}}
    - {name: fast, persistentVolumeClaim: {claimName: index}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: fast, mountPath: /f}, {name: slow, mountPath: /s}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-generic-data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: generic-data}
  csi: {driver: csi.lab.test, volumeHandle: generic-data, volumeAttributes: {delayMs: "600"}}
---
apiVersion: v1
kind: Pod
metadata: {name: generic}
spec:
  volumes:
    - name: data
      ephemeral:
        volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  containers:
    - name: app
      image: localhost:5000/app:1
      volumeMounts: [{name: data, mountPath: /d}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-raw}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  claimRef: {namespace: default, name: raw}
  csi: {driver: csi.lab.test, volumeHandle: raw, volumeAttributes: {delayMs: "400"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: raw}
spec:
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: raw-block}
spec:
  volumes: [{name: data, persistentVolumeClaim: {claimName: raw}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "test -b /dev/data && exec sleep inf"]
      volumeDevices: [{name: data, devicePath: /dev/data}]
