apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "baton.name" . }}
  labels: {{- include "baton.labels" (list . "gateway") | nindent 4 }}
data:
  baton.yaml: | {{- include "baton.config" . | nindent 4 }}
