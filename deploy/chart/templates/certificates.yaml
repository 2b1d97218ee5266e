{{- $given := .Values.certificates }}
{{- if ne (empty $given.gateway) (empty $given.worker) }}
{{- fail "give both of `certificates`, or neither" }}
{{- end }}
{{- if not $given.worker }}
{{- $name := include "stockade.name" . }}
{{- $kept := dict }}
{{- range $role := list "gateway" "worker" }}
{{- with lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-certificate" $name $role) }}
{{- $_ := set $kept $role .data }}
{{- end }}
{{- end }}
{{- /* The authority's key is not kept, so nothing else can ever be signed with it. */}}
{{- $authority := genCA "stockade" 3650 }}
{{- range $role := list "gateway" "worker" }}
{{- $new := genSignedCert $role nil (list (printf "%s.stockade" $role)) 3650 $authority }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}-{{ $role }}-certificate
  labels: {{- include "stockade.labels" (list $ $role) | nindent 4 }}
{{- if eq (len $kept) 2 }}
data: {{ get $kept $role | toJson }}
{{- else }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $new.Cert }}
  tls.key: {{ b64enc $new.Key }}
{{- end }}
{{- end }}
{{- end }}
