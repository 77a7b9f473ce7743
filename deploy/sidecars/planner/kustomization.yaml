apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../service
namePrefix: planner-
labels:
  - pairs: { app.kubernetes.io/name: planner }
    includeSelectors: true
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: baton
    files: [baton.yaml]
  - name: agent
    literals:
      - AGENT_NAME=planner
      - NEXT_AGENT=researcher
  - name: baton-env
    literals:
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://otel-collector:4318
      - OTEL_SERVICE_NAME=planner
