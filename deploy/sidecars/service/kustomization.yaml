# What the three services have in common.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - workload.yaml
components:
  - ../../kustomize/sidecar
