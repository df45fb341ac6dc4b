# An image volume is pulled after the sandbox and before any container.
# expect weights pull/data 1.2 1.7
# absent weights pull/app
# outcomes weights ready
apiVersion: v1
kind: Pod
metadata: {name: weights}
spec:
  volumes: [{name: data, image: {reference: "localhost:5000/weights:ms1200"}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "test -e /d/padding && exec sleep inf"]
      volumeMounts: [{name: data, mountPath: /d}]
