apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
  labels:
    baton-sidecar: "true"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: app
  template:
    metadata:
      labels:
        app.kubernetes.io/name: app
    spec:
      # Shared by both: 30 s for the application to finish its streams, then 35 s for Baton to drain what is left.
      terminationGracePeriodSeconds: 65
      containers:
        - name: app
          image: app
          env:
            - { name: BATON_GATEWAY, value: "http://127.0.0.1:7410" }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
