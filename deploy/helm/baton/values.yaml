image:
  # Required. No image is published: build deploy/Dockerfile and push it to your own registry.
  repository: ""
  # The chart's appVersion if empty. To pin a digest: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Baton's config file; see docs/configuration.md. It needs `callers`, or `listen.allow_unauthenticated: true`.
# It lands in a ConfigMap, so write a secret as ${NAME} and supply it through `env` or `envFrom`.
# With `discovery.kubernetes`, the chart grants the rights to watch its namespaces.
# The chart sets the addresses under `listen`, `limits.drain_timeout` and `journal.valkey_url`.
config:
  agents: {}
  journal:
    # Keep it well under valkey.maxmemory.
    retention_size: 256MiB

# As in a container's spec. OTEL_EXPORTER_OTLP_ENDPOINT here turns tracing on.
env: []
envFrom: []
volumes: []
volumeMounts: []

# null leaves the count to an autoscaler.
replicas: 2
# Worker threads of each replica.
threads: 2
resources:
  requests: { cpu: 250m, memory: 256Mi }
  # Baton keeps to 80% of this, which has room for the largest call that its default limits allow.
  limits: { memory: 1Gi }

shutdown:
  # How long a stopping replica still takes new work, while the cluster removes it from the Service.
  delaySeconds: 5
  # How long its running calls then get. The default deadline of a call is also 300 s, so none is cut short.
  drainSeconds: 300

tls:
  # A kubernetes.io/tls Secret for the gRPC and HTTP listeners.
  secretName: ""

service:
  type: ClusterIP
  annotations: {}

serviceAccount:
  annotations: {}
  # Needed only to fetch the API server's keys, when callers present service-account tokens. Discovery mounts it too.
  mountToken: false

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Peers that may reach gRPC and HTTP, agents that delegate in turn included. By default, this namespace.
  callers:
    - podSelector: {}
  # Peers that may reach the probes and metrics. By default, any pod.
  scrapers:
    - namespaceSelector: {}
  # Egress rules. With any, Baton reaches only these, DNS and the chart's Valkey. With none, egress is open.
  egress: []

valkey:
  # A Secret whose key `url` names your own Valkey or Redis. The chart then runs none, and ignores the keys below.
  urlSecret: ""
  # A Secret whose key `password` holds only letters and digits. If empty, one is generated and kept across upgrades.
  # Set it if you render with `helm template`, as Argo CD does: each rendering would make a new password.
  passwordSecret: ""
  image: docker.io/valkey/valkey:9.0.4-alpine
  maxmemory: 512mb
  # `everysec` is faster, but after a power cut a message could be sent twice.
  appendfsync: always
  storage: 4Gi
  storageClassName: ""
  # Rewriting the append-only file can take as much memory again as the data.
  resources:
    requests: { cpu: 100m, memory: 512Mi }
    limits: { memory: 1Gi }
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
    seccompProfile: { type: RuntimeDefault }

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The rules cover every Baton that Prometheus scrapes, so enable them in one release only.
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar. One release is enough here too.
dashboards:
  enabled: false
  labels: { grafana_dashboard: "1" }

fullnameOverride: ""
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
affinity: {}
# These apply to Valkey too.
nodeSelector: {}
tolerations: []
priorityClassName: ""
