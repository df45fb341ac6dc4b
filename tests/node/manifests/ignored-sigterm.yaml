# The app stops at once. The logger ignores SIGTERM, and uses all 8 s each time.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: stubborn}
spec:
  replicas: 2
  serviceName: stubborn
  selector: {matchLabels: {app: stubborn}}
  template:
    metadata: {labels: {app: stubborn}}
    spec:
      terminationGracePeriodSeconds: 8
      containers:
        - {name: app, image: "localhost:5000/app:1", command: [sh, -c, "trap exit TERM; sleep inf & wait"]}
        - {name: logger, image: "localhost:5000/app:1", command: [sleep, inf]}
