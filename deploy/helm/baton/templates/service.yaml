{{- $tls := not (empty .Values.tls.secretName) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "baton.name" . }}
  labels: {{- include "baton.labels" (list . "gateway") | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "baton.selector" (list . "gateway") | nindent 4 }}
  ports:
    - { name: grpc, port: 7410, targetPort: grpc, appProtocol: {{ ternary "https" "kubernetes.io/h2c" $tls }} }
    - { name: http, port: 7411, targetPort: http, appProtocol: {{ ternary "https" "http" $tls }} }
---
# One address for each replica: for gRPC clients that balance their own calls, and for Prometheus. The probes port is
# here alone, so that a load balancer never exposes it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "baton.name" . }}-replicas
  labels: {{- include "baton.labels" (list . "replicas") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "baton.selector" (list . "gateway") | nindent 4 }}
  ports:
    - { name: grpc, port: 7410, targetPort: grpc, appProtocol: {{ ternary "https" "kubernetes.io/h2c" $tls }} }
    - { name: probes, port: 7412, targetPort: probes, appProtocol: http }
