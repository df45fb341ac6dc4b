# A static pod, for `act add-static`, that ignores SIGTERM for its 5 s.
apiVersion: v1
kind: ConfigMap
metadata: {name: edited}
data:
  pod: |
    apiVersion: v1
    kind: Pod
    metadata: {name: edited, labels: {lab.test/edition: first}}
    spec:
      terminationGracePeriodSeconds: 5
      containers: [{name: app, image: "localhost:5000/app:1"}]
