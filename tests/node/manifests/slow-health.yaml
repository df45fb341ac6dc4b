apiVersion: v1
kind: Pod
metadata: {name: spring}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: localhost:5000/app:1
    # listens at once; /ready only answers 200 after 25 s of cache warm-up
    command: [sh, -c, "mkdir /tmp/w; httpd -p 8080 -h /tmp/w; sleep 25; echo ok >/tmp/w/ready; sleep inf"]
    readinessProbe: {httpGet: {port: 8080, path: /ready}, initialDelaySeconds: 30, periodSeconds: 10}
---
apiVersion: v1
kind: Pod
metadata: {name: spring2}
spec:
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: localhost:5000/app:1
    command: [sh, -c, "mkdir /tmp/w; httpd -p 8080 -h /tmp/w; sleep 25; echo ok >/tmp/w/ready; sleep inf"]
    readinessProbe: {httpGet: {port: 8080, path: /ready}, periodSeconds: 10}
