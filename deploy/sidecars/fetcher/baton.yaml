agents:
  # The agent in this pod. Sidecars on one Valkey know agents by name, so its name is not the one that callers use.
  fetcher-local:
    url: grpc://127.0.0.1:50051
    # `share_lanes` shows its sub-agents' work to its callers.
    expose: { root: true, share_lanes: true }

callers:
  researcher: { api_keys: ["${RESEARCHER_KEY}"], agents: [fetcher-local] }

listen:
  http: 0.0.0.0:7411

journal:
  valkey_url: ${VALKEY_URL:-}
