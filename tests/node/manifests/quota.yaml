# For a namespace whose quota refuses its pod at first.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rationed, namespace: rationed}
spec:
  selector: {matchLabels: {app: rationed}}
  template:
    metadata: {labels: {app: rationed}}
    spec:
      containers: [{name: app, image: "localhost:5000/app:1"}]
