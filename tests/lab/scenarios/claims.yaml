# Devices: two claims in one call, a claim from a template, and one that is already prepared for another pod.
# The gates keep the calls apart. An app here exits unless its device was injected.
# after 2 kubectl patch pod templated -p '{"spec":{"schedulingGates":null}}'
# after 3 kubectl patch pod sharer -p '{"spec":{"schedulingGates":null}}'
# expect two-devices dra/left-dra350 0.8 1
# expect two-devices dra/right-dra500 0.8 1
# attribute two-devices dra podspan.dra.driver dra.lab.test
# expect templated dra 0.4 0.6
# expect templated schedule 0.9 3
# expect sharer schedule 1.9 4
# absent two-devices run
# absent templated run
# absent sharer run
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: left-dra350}
spec: {devices: {requests: [{name: device, exactly: {deviceClassName: lab}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: right-dra500}
spec: {devices: {requests: [{name: device, exactly: {deviceClassName: lab}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: two-devices}
spec:
  resourceClaims: [{name: left, resourceClaimName: left-dra350}, {name: right, resourceClaimName: right-dra500}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "env | grep LAB_DEVICE && exec sleep inf"]
      resources: {claims: [{name: left}, {name: right}]}
---
apiVersion: v1
kind: Pod
metadata: {name: templated}
spec:
  schedulingGates: [{name: lab.test/quota}]
  resourceClaims: [{name: dra450, resourceClaimTemplateName: device}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "env | grep LAB_DEVICE && exec sleep inf"]
      resources: {claims: [{name: dra450}]}
---
apiVersion: v1
kind: Pod
metadata: {name: sharer}
spec:
  schedulingGates: [{name: lab.test/quota}]
  resourceClaims: [{name: left, resourceClaimName: left-dra350}]
  containers:
    - name: app
      image: localhost:5000/app:1
      command: [sh, -c, "env | grep LAB_DEVICE && exec sleep inf"]
      resources: {claims: [{name: left}]}
