{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "baton.name" . }}
  labels:
    {{- include "baton.labels" (list . "gateway") | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {{- include "baton.selector" (list . "replicas") | nindent 6 }}
  endpoints:
    - port: probes
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
