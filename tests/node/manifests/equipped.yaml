# Writes down everything that it was given.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {colour: green}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: open-sesame}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu}
spec: {devices: {requests: [{name: device, exactly: {deviceClassName: lab}}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: equipped, labels: {tier: web}}
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims: [{name: gpu, resourceClaimName: gpu}]
  volumes:
    - {name: notes, hostPath: {path: /run/notes, type: DirectoryOrCreate}}
    - {name: settings, configMap: {name: settings}}
    - {name: login, secret: {secretName: login}}
    - {name: about, downwardAPI: {items: [{path: tier, fieldRef: {fieldPath: "metadata.labels['tier']"}}]}}
    - {name: data, csi: {driver: csi.lab.test, volumeAttributes: {files: "1"}}}
  containers:
    - name: app
      image: localhost:5000/app:equipped
      env:
        - {name: PLAIN, value: text}
        - {name: EXPANDED, value: $(PLAIN)-too}
        - {name: COLOUR, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}
        - {name: PASSWORD, valueFrom: {secretKeyRef: {name: login, key: password}}}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      command: [sh, -c]
      args:
        - |
          trap exit TERM
          { env; grep -H . /settings/colour /login/password /about/tier; ls /data/0; ip -o -4 address; } >/notes/equipped
          sleep inf & wait
      lifecycle: {postStart: {exec: {command: [sh, -c, "until grep -qs eth0 /notes/equipped; do sleep 0.05; done"]}}}
      resources: {claims: [{name: gpu}]}
      volumeMounts:
        - {name: notes, mountPath: /notes}
        - {name: settings, mountPath: /settings}
        - {name: login, mountPath: /login}
        - {name: about, mountPath: /about}
        - {name: data, mountPath: /data}
