apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
components:
  - ../sidecar
  # - ../pod-monitor
images:
  # Set `newName` to where you pushed each image.
  - { name: baton, newTag: 0.1.0 }
  - { name: app, newTag: latest }
configMapGenerator:
  - name: baton
    files: [baton.yaml]
    # With a fixed name, a change is reloaded in place and no pod restarts.
    options: { disableNameSuffixHash: true }
  - name: baton-env
    literals:
      - OTEL_EXPORTER_OTLP_ENDPOINT=http://otel-collector:4318
      - OTEL_SERVICE_NAME=app-baton
