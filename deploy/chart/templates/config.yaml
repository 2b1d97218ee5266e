apiVersion: v1
kind: {{ ternary "Secret" "ConfigMap" .Values.configIsSecret }}
metadata:
  name: {{ include "stockade.name" . }}-config
  labels: {{- include "stockade.labels" (list . "config") | nindent 4 }}
{{ ternary "stringData" "data" .Values.configIsSecret }}:
  config.toml: |
    {{- include "stockade.config" . | nindent 4 }}
