{{- if .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "stockade.name" . }}-worker
  labels: {{- include "stockade.labels" (list . "worker") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "stockade.labels" (list . "worker") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7701 }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: stockade, app.kubernetes.io/instance: {{ .Release.Name }} }
    - ports: [{ port: 7702 }]
{{- end }}
