agents:
  # The agent in this pod. Sidecars on one Valkey know agents by name, so its name is not the one that callers use.
  planner-local:
    url: grpc://127.0.0.1:50051
    # `share_lanes` shows its sub-agents' work to its callers.
    expose: { root: true, share_lanes: true }
  researcher:
    url: http://researcher-agent:7411
    headers: { authorization: "Bearer ${PLANNER_KEY}" }

callers:
  shop: { api_keys: ["${SHOP_KEY}"], agents: [planner-local] }
  planner-local: { loopback: true, agents: [researcher] }

listen:
  http: 0.0.0.0:7411

journal:
  valkey_url: ${VALKEY_URL:-}
