# A small image overtakes a slow one. Its network holds it back for long enough to stay within the rate limit.
# expect big-image pull/app 4 4.6
# expect small-cni1500 pull/app 0.5 1
# absent big-image wait.pull_queue
# absent small-cni1500 wait.pull_queue
apiVersion: v1
kind: Pod
metadata: {name: big-image}
spec:
  containers: [{name: app, image: "localhost:5000/big:ms4000"}]
---
apiVersion: v1
kind: Pod
metadata: {name: small-cni1500}
spec:
  containers: [{name: app, image: "localhost:5000/small:ms500"}]
