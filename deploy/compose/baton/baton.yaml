# Edits apply without a restart.
agents:
  agent:
    url: ${AGENT_URL}
listen:
  grpc: 0.0.0.0:7410
  http: 0.0.0.0:7411
  probes: 0.0.0.0:7412
  # compose.yaml publishes the ports on the host's loopback only.
  allow_unauthenticated: true
telemetry:
  trace_url: http://localhost:16686/trace/{trace_id}
