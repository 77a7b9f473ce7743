{{- $name := include "baton.name" . }}
{{- /* Releases of one name in two namespaces may watch the same third one. */}}
{{- $role := printf "%s.%s.discovery" $name .Release.Namespace }}
{{- range dig "discovery" "kubernetes" "namespaces" list .Values.config }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ . | quote }}
  labels: {{- include "baton.labels" (list $ "gateway") | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ . | quote }}
  labels: {{- include "baton.labels" (list $ "gateway") | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }} }
{{- end }}
