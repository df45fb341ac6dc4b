# A pod is its UID. A name that is used again is another pod, and a static pod is not its mirror.
# after 0 ./act add-static fixed
# after 0 kubectl delete pod fixed-lab-node --wait=false
# after 0 kubectl wait --for condition=Ready pod/reused
# after 0 kubectl delete pod reused
# after 0 kubectl apply -f "$SCENARIO"
# after 0 kubectl wait --for create pod/fixed-lab-node
# after 0 ./act remove-static fixed
# after 0 ./act add-static fixed
# after 0 ./act remove-static fixed
# after 0 ./act add-static fixed
# outcomes reused ready ready
# triggers reused - -
# outcomes fixed-lab-node ready ready ready
# triggers fixed-lab-node - - -
apiVersion: v1
kind: ConfigMap
metadata: {name: fixed}
data:
  pod: |
    apiVersion: v1
    kind: Pod
    metadata: {name: fixed}
    spec:
      containers:
        - name: app
          image: localhost:5000/app:1
          command: [sh, -c, "trap exit TERM; sleep inf & wait"]
---
apiVersion: v1
kind: Pod
metadata: {name: reused}
spec:
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "trap exit TERM; sleep inf & wait"]
