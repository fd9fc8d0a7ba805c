{{/*
A container's variables. They stand in the pod and not in a ConfigMap: a change then rolls the pods,
and the migration hook has them before anything else is installed.
*/}}
{{- define "anabranch.environment" -}}
{{- $values := .root.Values -}}
{{- $kafka := $values.kafka -}}
{{- $scraped := or $values.serviceMonitor.enabled $values.alerts.enabled $values.dashboard.enabled
  $values.keda.prometheusAddress $values.networkPolicy.enabled -}}
{{- $plain := dict
  "ANABRANCH_KAFKA" $kafka.servers
  "ANABRANCH_TOPIC_PREFIX" $kafka.topicPrefix
  "ANABRANCH_MANAGE_TOPICS" $kafka.manageTopics
  "ANABRANCH_KAFKA_TLS" $kafka.tls.enabled
  "ANABRANCH_DATABASE_POOLER" $values.database.pooler
  "ANABRANCH_URL" (include "anabranch.url" .root)
  "ANABRANCH_LOG_FORMAT" "json"
  "ANABRANCH_PROBE_HOST" $values.listenAddress
  "ANABRANCH_PROBE_PORT" 9090
  "ANABRANCH_PROBE_METRICS" (not (not $scraped))
  "ANABRANCH_DRAIN_SECONDS" $values.drainSeconds
-}}
{{- $secret := dict "ANABRANCH_DATABASE" (list $values.database.existingSecret $values.database.urlKey) -}}
{{- with $values.database.directUrlKey -}}
  {{- $_ := set $secret "ANABRANCH_DATABASE_DIRECT" (list $values.database.existingSecret .) -}}
{{- end -}}
{{- if $values.database.caSecret -}}
  {{- $_ := set $plain "PGSSLROOTCERT" "/etc/anabranch/database-ca/ca.crt" -}}
  {{- $_ := set $plain "PGSSLMODE" "verify-full" -}}
{{- end -}}
{{- with $kafka.overrides }}{{ $_ := set $plain "ANABRANCH_TOPICS" . }}{{ end -}}
{{- if $kafka.tls.caSecret }}{{ $_ := set $plain "ANABRANCH_KAFKA_CA_FILE" "/etc/anabranch/kafka-ca/ca.crt" }}{{ end -}}
{{- if $kafka.tls.clientSecret -}}
  {{- $_ := set $plain "ANABRANCH_KAFKA_CERT_FILE" "/etc/anabranch/kafka-client/tls.crt" -}}
  {{- $_ := set $plain "ANABRANCH_KAFKA_KEY_FILE" "/etc/anabranch/kafka-client/tls.key" -}}
{{- end -}}
{{- with $kafka.compression }}{{ $_ := set $plain "ANABRANCH_KAFKA_COMPRESSION" . }}{{ end -}}
{{- with $kafka.sasl.mechanism }}{{ $_ := set $plain "ANABRANCH_KAFKA_SASL" . }}{{ end -}}
{{- with $kafka.sasl.tokenUrl }}{{ $_ := set $plain "ANABRANCH_KAFKA_TOKEN_URL" . }}{{ end -}}
{{- with $kafka.sasl.tokenProvider }}{{ $_ := set $plain "ANABRANCH_KAFKA_TOKEN_PROVIDER" . }}{{ end -}}
{{- with $kafka.sasl.tokenScope }}{{ $_ := set $plain "ANABRANCH_KAFKA_TOKEN_SCOPE" . }}{{ end -}}
{{- with $kafka.sasl.tokenExtensions }}{{ $_ := set $plain "ANABRANCH_KAFKA_TOKEN_EXTENSIONS" . }}{{ end -}}
{{- if $values.httpCaSecret }}{{ $_ := set $plain "ANABRANCH_HTTP_CA_FILE" "/etc/anabranch/http-ca/ca.crt" }}{{ end -}}
{{- $registry := $values.schemaRegistry | default dict -}}
{{- if $registry.existingSecret -}}
  {{- $_ := set $secret "ANABRANCH_SCHEMA_REGISTRY" (list $registry.existingSecret "url") -}}
{{- else if $registry.url -}}
  {{- $_ := set $plain "ANABRANCH_SCHEMA_REGISTRY" $registry.url -}}
{{- end -}}
{{- if $kafka.sasl.existingSecret -}}
  {{- $_ := set $secret "ANABRANCH_KAFKA_USERNAME" (list $kafka.sasl.existingSecret "username") -}}
  {{- $_ := set $secret "ANABRANCH_KAFKA_PASSWORD" (list $kafka.sasl.existingSecret "password") -}}
{{- end -}}
{{- if .calls }}{{ $_ := set $plain "ANABRANCH_SECRETS" "/etc/anabranch/calls" }}{{ end -}}
{{- with $values.tracing.endpoint -}}
  {{- $_ := set $plain "ANABRANCH_OTLP_ENDPOINT" . -}}
  {{- $_ := set $plain "OTEL_SERVICE_NAME" (printf "anabranch-%s" $.name) -}}
  {{- $_ := set $plain "OTEL_TRACES_SAMPLER" "parentbased_traceidratio" -}}
  {{- $_ := set $plain "OTEL_TRACES_SAMPLER_ARG" $values.tracing.ratio -}}
{{- end -}}
{{- if has .name (list "api" "dispatcher") -}}
  {{- $_ := set $plain "ANABRANCH_URL" (include "anabranch.publicUrl" .root) -}}
{{- end -}}
{{- if eq .name "api" -}}
  {{- $_ := set $secret "ANABRANCH_TOKEN" (list $values.admin.existingSecret $values.admin.tokenKey) -}}
  {{- with $values.oidc.issuer -}}
    {{- $_ := set $plain "ANABRANCH_OIDC_ISSUER" . -}}
    {{- $_ := set $plain "ANABRANCH_OIDC_CLIENT_ID" $values.oidc.clientId -}}
    {{- $_ := set $plain "ANABRANCH_OIDC_CLAIM" $values.oidc.claim -}}
    {{- $_ := set $plain "ANABRANCH_OIDC_TRUST_EMAIL" ($values.oidc.trustEmail | default false) -}}
    {{- $_ := set $secret "ANABRANCH_OIDC_CLIENT_SECRET" (list $values.oidc.existingSecret "client-secret") -}}
  {{- end -}}
{{- end -}}
{{- range $name, $value := $values.settings }}{{ $_ := set $plain $name $value }}{{ end -}}
{{- if or $plain.HTTP_PROXY $plain.http_proxy -}}
  {{- $name := hasKey $plain "no_proxy" | ternary "no_proxy" "NO_PROXY" -}}
  {{- $_ := set $plain $name (list (get $plain $name) (printf "%s-api" (include "anabranch.name" .root)) | compact | join ",") -}}
{{- end -}}
{{- range .component.env }}{{ $_ := unset $plain .name }}{{ $_ := unset $secret .name }}{{ end -}}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- range $name, $value := $plain }}
- name: {{ $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- range $name, $place := $secret }}
- name: {{ $name }}
  valueFrom: {secretKeyRef: {name: {{ first $place | quote }}, key: {{ last $place | quote }}}}
{{- end }}
{{- with .component.env }}
{{ toYaml . }}
{{- end }}
{{- end }}
