{{/* `labels`, `pod`, `container` and `volumes` take the root and the role, as a list. */}}

{{- define "stockade.name" -}}
{{ ternary .Release.Name (printf "%s-stockade" .Release.Name) (contains "stockade" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "stockade.labels" -}}
app.kubernetes.io/name: stockade
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "stockade.config" -}}
drain = {{ .Values.drain | toString | quote }}
sealing_key = "/etc/stockade/secret/sealing.key"
{{- with .Values.domain }}
domain = {{ quote . }}
{{- end }}
{{ .Values.config }}

[cluster]
url = {{ required "give `url`, where clients reach the gateways" .Values.url | quote }}
storage = {{ required "give `storage`, as s3://BUCKET/PREFIX" .Values.storage | quote }}
workers = "app.kubernetes.io/name=stockade,app.kubernetes.io/instance={{ .Release.Name }},app.kubernetes.io/component=worker"
certificates = "/etc/stockade/certificates"
connections = {{ int .Values.databaseConnections }}
grace = {{ .Values.grace | toString | quote }}
{{- if .Values.databaseCa }}
database_ca = "/etc/stockade/secret/database-ca.crt"
{{- end }}
{{- end }}

{{- define "stockade.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
serviceAccountName: {{ include "stockade.name" $root }}-{{ last . }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $own.nodeSelector | toJson }}
tolerations: {{ toJson $own.tolerations }}
{{- end }}

{{- define "stockade.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ required "give `image`, built from deploy/Dockerfile" $root.Values.image | quote }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
resources: {{ toJson (get $root.Values (last .)).resources }}
startupProbe:
  httpGet: { path: /healthz, port: probes }
  periodSeconds: 1
  failureThreshold: 300
readinessProbe:
  httpGet: { path: /healthz, port: probes }
  periodSeconds: 2
  timeoutSeconds: 3
  failureThreshold: 3
# A worker's restart ends its sandboxes' processes, so this is patient.
livenessProbe:
  httpGet: { path: /healthz, port: probes }
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 12
{{- end }}

{{- define "stockade.volumes" -}}
{{- $root := first . }}
{{- $name := include "stockade.name" $root -}}
- name: config
  {{- if $root.Values.configIsSecret }}
  secret: { secretName: {{ $name }}-config }
  {{- else }}
  configMap: { name: {{ $name }}-config }
  {{- end }}
- name: certificates
  secret: { secretName: {{ get $root.Values.certificates (last .) | default (printf "%s-%s-certificate" $name (last .)) }} }
{{- end }}
