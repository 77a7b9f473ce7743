{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "baton.name" . }}
  labels: {{- include "baton.labels" (list . "gateway") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.selector" (list . "gateway") | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- /* An empty `from` would admit everyone, so an empty list gives no rule. */}}
  ingress:
    {{- with $policy.callers }}
    - ports: [{ port: 7410 }, { port: 7411 }]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with $policy.scrapers }}
    - ports: [{ port: 7412 }]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- if not $.Values.valkey.urlSecret }}
    - ports: [{ port: 6379 }]
      to:
        - podSelector:
            matchLabels: {{- include "baton.selector" (list $ "valkey") | nindent 14 }}
    {{- end }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if not .Values.valkey.urlSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "baton.valkeyName" . }}
  labels: {{- include "baton.labels" (list . "valkey") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "baton.selector" (list . "valkey") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 6379 }]
      from:
        - podSelector:
            matchLabels: {{- include "baton.selector" (list . "gateway") | nindent 14 }}
{{- end }}
{{- end }}
