# For browsers, behind your ingress or balancer.
apiVersion: v1
kind: Service
metadata:
  name: doorbell
spec:
  selector:
    app.kubernetes.io/name: doorbell
  ports:
    - { name: public, port: 8000, targetPort: public }
---
# For backends. /metrics needs no key on this port, so keep it inside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: doorbell-internal
spec:
  selector:
    app.kubernetes.io/name: doorbell
  ports:
    - { name: internal, port: 9000, targetPort: internal }
