# One slow image holds the queue. Behind it is a pod that wants the same image.
# So are one that has its image and must ask again, and one that joins only after its init container.
# expect first-asker pull/app 4.5 5
# absent first-asker wait.pull_queue
# expect second-cni500 wait.pull_queue/app 3 5
# attribute second-cni500 wait.pull_queue podspan.ahead.pod default/first-asker
# expect always-cni1000 pull/app 0.001 0.5
# expect always-cni1000 wait.pull_queue/app 2.5 5
# expect after-init wait.pull_queue/app 0.5 4
apiVersion: v1
kind: Pod
metadata: {name: first-asker}
spec:
  containers: [{name: app, image: "localhost:5000/common:ms4500"}]
---
apiVersion: v1
kind: Pod
metadata: {name: second-cni500}
spec:
  containers: [{name: app, image: "localhost:5000/common:ms4500"}]
---
apiVersion: v1
kind: Pod
metadata: {name: always-cni1000}
spec:
  containers: [{name: app, image: "localhost:5000/app:1", imagePullPolicy: Always}]
---
apiVersion: v1
kind: Pod
metadata: {name: after-init}
spec:
  initContainers:
    - name: prepare
      image: localhost:5000/app:1
      command: [sleep, "1"]
  containers: [{name: app, image: "localhost:5000/later:ms400"}]
