{{/* The config file: `config`, with the keys that the pod and the Service depend on laid over it. */}}
{{- define "baton.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- if not (or $config.callers (dig "listen" "allow_unauthenticated" false $config)) -}}
{{- fail "say who may call: set config.callers, or config.listen.allow_unauthenticated=true to admit all whom the network policy lets in" -}}
{{- end -}}
{{- range list "listen.grpc" "listen.http" "listen.probes" "limits.drain_timeout" "journal.valkey_url" -}}
{{- if dig (first (splitList "." .)) (last (splitList "." .)) "" $config -}}
{{- fail (printf "remove config.%s: the chart sets it; see `shutdown` and `valkey` in values.yaml" .) -}}
{{- end -}}
{{- end -}}
{{- $listen := dict "grpc" "0.0.0.0:7410" "http" "0.0.0.0:7411" "probes" "0.0.0.0:7412" -}}
{{- if .Values.tls.secretName -}}
{{- $_ := set $listen "tls" (dict "cert_file" "/etc/baton-tls/tls.crt" "key_file" "/etc/baton-tls/tls.key") -}}
{{- end -}}
{{- $limits := dict "drain_timeout" (printf "%ds" (int .Values.shutdown.drainSeconds)) -}}
{{- $url := printf "redis://:${VALKEY_PASSWORD}@%s:6379" (include "baton.valkeyName" .) -}}
{{- $journal := dict "valkey_url" (ternary "${VALKEY_URL}" $url (not (empty .Values.valkey.urlSecret))) -}}
{{- mergeOverwrite $config (dict "listen" $listen "limits" $limits "journal" $journal) | toYaml -}}
{{- end }}

{{- define "baton.valkeyPassword" -}}
name: VALKEY_PASSWORD
valueFrom:
  secretKeyRef:
    name: {{ .Values.valkey.passwordSecret | default (include "baton.valkeyName" .) }}
    key: password
{{- end }}

{{- define "baton.containerSecurity" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
{{- end }}
