# A device plugin takes a second for each device, and no pod is admitted meanwhile. The gates order the pods.
# after 1 kubectl patch pod bystander -p '{"spec":{"schedulingGates":null}}'
# after 1.5 kubectl patch pod second-gpu -p '{"spec":{"schedulingGates":null}}'
# after 8 kubectl patch pod afterwards -p '{"spec":{"schedulingGates":null}}'
# expect first-gpu admit.devices/lab.test/slow 3.9 4.3
# absent first-gpu wait.admit_queue
# expect bystander wait.admit_queue 2.3 3.2
# attribute bystander wait.admit_queue podspan.ahead.pod default/first-gpu
# expect second-gpu wait.admit_queue 1.8 2.7
# expect second-gpu admit.devices/lab.test/slow 1.9 2.3
# absent afterwards wait.admit_queue
apiVersion: v1
kind: Pod
metadata: {name: first-gpu}
spec:
  containers: [{name: app, image: "localhost:5000/app:1", resources: {limits: {lab.test/slow: 4}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: bystander}
spec:
  schedulingGates: [{name: lab.test/turn}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: second-gpu}
spec:
  schedulingGates: [{name: lab.test/turn}]
  containers: [{name: app, image: "localhost:5000/app:1", resources: {limits: {lab.test/slow: 2}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: afterwards}
spec:
  schedulingGates: [{name: lab.test/turn}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
