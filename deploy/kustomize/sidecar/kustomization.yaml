# Adds Baton as a native sidecar to every workload that has the label `baton-sidecar: "true"`.
# Supply a ConfigMap named `baton` with a `baton.yaml`, and say where the image `baton` is. See ../example.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|DaemonSet|Job
      labelSelector: baton-sidecar=true
