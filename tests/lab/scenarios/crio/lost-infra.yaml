# A pod that shares its process namespace has an infra container, and loses its sandbox with that.
# after 2 kubectl wait --for condition=Ready pod/lost-infra
# after 2 ./act kill-sandbox lost-infra
# after 2 kubectl wait pod/lost-infra --for 'jsonpath={.status.containerStatuses[0].restartCount}=1'
# outcomes lost-infra ready ready
# triggers lost-infra - sandbox_lost
apiVersion: v1
kind: Pod
metadata: {name: lost-infra}
spec:
  shareProcessNamespace: true
  containers: [{name: app, image: "localhost:5000/app:1"}]
