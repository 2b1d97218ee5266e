{{- $name := include "stockade.name" . }}
{{- range $role := list "gateway" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "stockade.labels" (list $ $role) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "stockade.labels" (list $ $role) | nindent 6 }}
{{- end }}
{{- with .Values.worker.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-worker
  labels: {{- include "stockade.labels" (list $ "worker") | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker }
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: stockade_worker_load }
        target: { type: AverageValue, averageValue: {{ .load | toString | quote }} }
  # Each worker that goes is drained, which ends its sandboxes' processes.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies:
        - { type: Pods, value: 1, periodSeconds: 600 }
{{- end }}
{{- end }}
