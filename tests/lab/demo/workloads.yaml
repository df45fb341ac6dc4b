# Workloads in namespaces of their own: one that is healthy, and two that get stuck.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: store}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: edge}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: checkout, namespace: store}
    spec:
      selector: {matchLabels: {app: checkout}}
      template:
        metadata: {labels: {app: checkout}}
        spec:
          terminationGracePeriodSeconds: 1
          containers:
            - name: app
              image: localhost:5000/checkout:ms900
              command: [sh, -c, "sleep 1; exec httpd -f -p 8080"]
              readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 5}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: search, namespace: store}
    spec:
      selector: {matchLabels: {app: search}}
      template:
        metadata: {labels: {app: search}}
        spec:
          terminationGracePeriodSeconds: 1
          containers: [{name: app, image: "localhost:5000/search:missing"}]
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: gateway-cnifail9, namespace: edge}
    spec:
      selector: {matchLabels: {app: gateway}}
      template:
        metadata: {labels: {app: gateway}}
        spec:
          terminationGracePeriodSeconds: 1
          containers: [{name: proxy, image: "localhost:5000/app:1"}]
