agents:
  # The agent in this pod. Sidecars on one Valkey know agents by name, so its name is not the one that callers use.
  researcher-local:
    url: grpc://127.0.0.1:50051
    # `share_lanes` shows its sub-agents' work to its callers.
    expose: { root: true, share_lanes: true }
  fetcher:
    url: http://fetcher-agent:7411
    headers: { authorization: "Bearer ${RESEARCHER_KEY}" }

callers:
  planner: { api_keys: ["${PLANNER_KEY}"], agents: [researcher-local] }
  researcher-local: { loopback: true, agents: [fetcher] }

listen:
  http: 0.0.0.0:7411

journal:
  valkey_url: ${VALKEY_URL:-}
