# Three attachments follow the cluster's own network in turn. One fails at first, and one has no definition.
# after 5 kubectl delete pod undefined --now
# expect attached network/cni900 0.9 1.2
# expect attached network/cni300 0.3 0.6
# expect attached network/net3 0.005 0.3
# attribute attached network/cni300 podspan.network.name default/green
# fails second-fails network/cnifail1 no_addresses
# expect second-fails wait.backoff 9 17
# fails undefined sandbox source_missing
# outcomes undefined deleted
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: blue}
spec:
  config: >-
    {"cniVersion": "1.0.0", "type": "delay", "bridge": "blue", "ipam": {"type": "host-local", "subnet": "10.210.0.0/24"}}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: green}
spec:
  config: >-
    {"cniVersion": "1.0.0", "type": "delay", "bridge": "green", "ipam": {"type": "host-local", "subnet": "10.211.0.0/24"}}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: red}
spec:
  config: >-
    {"cniVersion": "1.0.0", "type": "delay", "bridge": "red", "ipam": {"type": "host-local", "subnet": "10.212.0.0/24"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: attached
  annotations: {k8s.v1.cni.cncf.io/networks: "blue@cni900,green@cni300,red"}
spec:
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: second-fails
  annotations: {k8s.v1.cni.cncf.io/networks: "blue,green@cnifail1,red"}
spec:
  containers: [{name: app, image: "localhost:5000/app:1"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: undefined
  annotations: {k8s.v1.cni.cncf.io/networks: "purple"}
spec:
  containers: [{name: app, image: "localhost:5000/app:1"}]
