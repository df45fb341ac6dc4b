# Over the kubelet's own rate limit a pull does not queue: it fails, and backs off.
# fails over-cni500 pull/app image_rate_limited
# expect over-cni500 wait.backoff/app 9 30
# absent over-cni500 wait.pull_queue
# absent within wait.backoff
apiVersion: v1
kind: Pod
metadata: {name: within}
spec:
  containers: [{name: app, image: "localhost:5000/within:ms200"}]
---
apiVersion: v1
kind: Pod
metadata: {name: over-cni500}
spec:
  containers: [{name: app, image: "localhost:5000/over:ms200"}]
