# Preempts a pod with the label lab.test/seat=taken. Anti-affinity stands in for a full node of any size.
apiVersion: v1
kind: Pod
metadata: {name: preemptor}
spec:
  priorityClassName: urgent
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {lab.test/seat: taken}}}
  containers: [{name: app, image: "localhost:5000/app:1"}]
