{{- $name := include "baton.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" (list . "gateway") | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "baton.labels" (list . "gateway") | nindent 4 }}
spec:
  {{- if not (kindIs "invalid" .Values.replicas) }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels: {{- include "baton.selector" (list . "gateway") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "baton.selector" (list . "gateway") | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        {{- /* Baton reloads the other sections, so only these roll the pods. */}}
        checksum/config: {{ pick (include "baton.config" . | fromYaml) "listen" "journal" "telemetry" "discovery" | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ or .Values.serviceAccount.mountToken (not (empty (dig "discovery" "kubernetes" "namespaces" list .Values.config))) }}
      enableServiceLinks: false
      {{- /* After the drain Baton takes up to 8 s to cancel tasks, close connections and send its last spans. */}}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 10 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "baton.selector" (list $ "gateway") | nindent 14 }}
        {{- end }}
      containers:
        - name: baton
          {{- $repository := required "no image is published: build deploy/Dockerfile, push it, and set image.repository" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/baton/baton.yaml]
          env:
            - { name: BATON_THREADS, value: {{ .Values.threads | quote }} }
            {{- with .Values.valkey.urlSecret }}
            - name: VALKEY_URL
              valueFrom:
                secretKeyRef: { name: {{ . | quote }}, key: url }
            {{- else }}
            - {{ include "baton.valkeyPassword" . | indent 14 | trim }}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          envFrom: {{- toYaml .Values.envFrom | nindent 12 }}
          ports:
            - { name: grpc, containerPort: 7410 }
            - { name: http, containerPort: 7411 }
            - { name: probes, containerPort: 7412 }
          startupProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: probes }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: probes }
            timeoutSeconds: 3
            failureThreshold: 6
          {{- with .Values.shutdown.delaySeconds }}
          lifecycle:
            preStop:
              sleep: { seconds: {{ . }} }
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "baton.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: config, mountPath: /etc/baton, readOnly: true }
            {{- if .Values.tls.secretName }}
            - { name: tls, mountPath: /etc/baton-tls, readOnly: true }
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: { name: {{ $name }} }
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: { secretName: {{ . | quote }} }
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
