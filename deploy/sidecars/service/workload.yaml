apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  labels:
    baton-sidecar: "true"
spec:
  # A served task is in its sidecar's own journal. More replicas need a Valkey: see docs/guides/sidecars.md.
  replicas: 1
  template:
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 65
      containers:
        - name: agent
          image: agent
          envFrom:
            - configMapRef: { name: agent }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# It leads to the sidecar. The agent itself listens on loopback alone.
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  ports:
    - { name: http, port: 7411, appProtocol: http }
