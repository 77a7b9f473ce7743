apiVersion: v2
name: baton
description: A shared gateway between services and A2A agents, with Valkey for work that outlives a replica.
type: application
version: 0.1.0
appVersion: 0.1.0
# The image has no shell, so the pause before SIGTERM needs the `sleep` hook.
kubeVersion: ">=1.30.0-0"
keywords: [a2a, agents, gateway, grpc]
