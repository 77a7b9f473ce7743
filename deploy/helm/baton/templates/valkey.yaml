{{- if not .Values.valkey.urlSecret }}
{{- $name := include "baton.valkeyName" . }}
{{- $valkey := .Values.valkey }}
{{- if not $valkey.passwordSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" (list . "valkey") | nindent 4 }}
data:
  password: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "password" (randAlphaNum 32 | b64enc) | quote }}
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" (list . "valkey") | nindent 4 }}
spec:
  selector: {{- include "baton.selector" (list . "valkey") | nindent 4 }}
  ports:
    - { name: valkey, port: 6379, targetPort: valkey, appProtocol: tcp }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" (list . "valkey") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels: {{- include "baton.selector" (list . "valkey") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "baton.selector" (list . "valkey") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml $valkey.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      containers:
        - name: valkey
          image: {{ $valkey.image | quote }}
          command: [valkey-server]
          args:
            - --requirepass
            - $(VALKEY_PASSWORD)
            - --dir
            - /data
            - --save
            - ""
            - --appendonly
            - "yes"
            - --appendfsync
            - {{ $valkey.appendfsync }}
            - --maxmemory
            - {{ $valkey.maxmemory }}
            - --maxmemory-policy
            - noeviction
          env:
            - {{ include "baton.valkeyPassword" . | indent 14 | trim }}
            - { name: REDISCLI_AUTH, value: $(VALKEY_PASSWORD) }
          ports:
            - { name: valkey, containerPort: 6379 }
          {{- /* The port opens before the data has loaded, and valkey-cli exits with 0 on an error reply. */}}
          readinessProbe:
            exec:
              command: [sh, -c, valkey-cli ping | grep -q PONG]
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: { port: valkey }
            failureThreshold: 6
          resources: {{- toYaml $valkey.resources | nindent 12 }}
          securityContext: {{- include "baton.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $valkey.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: { storage: {{ $valkey.storage }} }
{{- end }}
