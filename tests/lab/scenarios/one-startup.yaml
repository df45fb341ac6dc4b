# After Ready nothing here is a new startup: a flap, a crash, a debugger, a resize, the kubelet's restart.
# The last pod's sidecar is still starting when the kubelet goes away.
# after 0 kubectl wait --for condition=Ready pod/flapping pod/crashing pod/steady
# after 0 kubectl debug steady --image localhost:5000/app:1 --container debugger --profile general
# after 0 kubectl patch pod steady --subresource resize -p '{"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"20m"}}}]}}'
# after 0 kubectl wait --for condition=Ready=false pod/flapping
# after 0 kubectl wait pod/crashing --for 'jsonpath={.status.containerStatuses[0].restartCount}=1'
# after 0 kubectl wait --for condition=Ready pod/flapping
# after 0 ./act restart-kubelet
# outcomes flapping ready
# outcomes crashing ready
# outcomes steady ready
# absent steady create/debugger
# outcomes interrupted ready
# expect interrupted startup_probe/proxy 11 20
apiVersion: v1
kind: Pod
metadata: {name: flapping}
spec:
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "timeout 4 httpd -f -p 8080; sleep 2; exec httpd -f -p 8080"]
      readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: crashing}
spec:
  volumes: [{name: scratch, emptyDir: {}}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "test -e /x/tried || { touch /x/tried; sleep 4; exit 1; }; exec sleep inf"]
      volumeMounts: [{name: scratch, mountPath: /x}]
---
apiVersion: v1
kind: Pod
metadata: {name: steady}
spec:
  containers:
    - name: app
      image: localhost:5000/app:1
      resources: {requests: {cpu: 10m}}
---
apiVersion: v1
kind: Pod
metadata: {name: interrupted}
spec:
  initContainers:
    - name: proxy
      image: localhost:5000/app:1
      restartPolicy: Always
      command: [sh, -c, "sleep 12; exec httpd -f -p 9000"]
      startupProbe: {tcpSocket: {port: 9000}, periodSeconds: 1, failureThreshold: 60}
  containers: [{name: app, image: "localhost:5000/app:1"}]
