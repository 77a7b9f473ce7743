# Three services, each with Baton beside it: planner → researcher → fetcher. See docs/guides/sidecars.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - planner
  - researcher
  - fetcher
images:
  # Set `newName` to where you pushed each image.
  - { name: baton, newTag: 0.1.0 }
  - { name: agent, newTag: latest }
