# A sandbox that dies before Ready is a further attempt; one that dies after it begins a new startup.
# after 3 kubectl wait --for condition=Ready pod/lost-late
# after 3 ./act kill-sandbox lost-early
# after 3 ./act kill-sandbox lost-late
# after 3 kubectl wait pod/lost-late --for 'jsonpath={.status.containerStatuses[0].restartCount}=1'
# outcomes lost-early ready
# triggers lost-early -
# expect lost-early teardown 0.001 5
# outcomes lost-late ready ready
# triggers lost-late - sandbox_lost
apiVersion: v1
kind: Pod
metadata: {name: lost-early}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: migrate
      image: localhost:5000/app:1
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; exec sleep inf; }"]
      volumeMounts: [{name: scratch, mountPath: /x}]
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata: {name: lost-late}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: "localhost:5000/app:1"}]
