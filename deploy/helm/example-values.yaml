# Callers are known by their Kubernetes service accounts. Each mounts a projected token with the audience `baton`.
config:
  agents:
    planner:
      url: http://planner.agents:3000
  callers:
    shop:
      agents: [planner]
      jwt:
        # Your cluster's: kubectl get --raw /.well-known/openid-configuration
        issuer: https://kubernetes.default.svc.cluster.local
        audience: baton
        subjects: ["system:serviceaccount:shop:*"]
        jwks:
          url: https://kubernetes.default.svc/openid/v1/jwks
          ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
          bearer_file: /var/run/secrets/kubernetes.io/serviceaccount/token

serviceAccount:
  mountToken: true

networkPolicy:
  callers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: shop }

env:
  - { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://otel-collector.monitoring:4318" }
