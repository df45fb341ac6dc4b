# Three ways for a registry to say no. CRI-O takes a minute of its own retries to pass a 429 on.
# So that pod comes last, or it would hold the queue.
# after 4 kubectl delete pod image-missing image-denied image-limited-cni700 --now
# fails image-missing pull/app image_missing
# fails image-denied pull/app image_denied
# containerd: fails image-limited-cni700 pull/app image_rate_limited
# outcomes image-missing deleted
# outcomes image-denied deleted
# outcomes image-limited-cni700 deleted
apiVersion: v1
kind: Pod
metadata: {name: image-missing}
spec:
  containers: [{name: app, image: "localhost:5000/refused:missing"}]
---
apiVersion: v1
kind: Pod
metadata: {name: image-denied}
spec:
  containers: [{name: app, image: "localhost:5000/refused:denied"}]
---
apiVersion: v1
kind: Pod
metadata: {name: image-limited-cni700}
spec:
  containers: [{name: app, image: "localhost:5000/refused:limited"}]
