apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: baton-sidecar
spec:
  selector:
    matchLabels:
      baton-sidecar: "true"
  podMetricsEndpoints:
    - port: baton-probes
      path: /metrics
