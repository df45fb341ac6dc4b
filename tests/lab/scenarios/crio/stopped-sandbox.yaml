# Something other than the kubelet stops a Ready pod's sandbox.
# after 2 kubectl wait --for condition=Ready pod/stopped-sandbox
# after 2 ./act kill-sandbox stopped-sandbox
# after 2 kubectl wait pod/stopped-sandbox --for 'jsonpath={.status.containerStatuses[0].restartCount}=1'
# outcomes stopped-sandbox ready ready
# triggers stopped-sandbox - sandbox_lost
apiVersion: v1
kind: Pod
metadata: {name: stopped-sandbox}
spec:
  containers: [{name: app, image: "localhost:5000/app:1", command: [sh, -c, "trap exit TERM; sleep inf & wait"]}]
