{{- $name := include "stockade.name" . }}
{{- range $role := list "gateway" "worker" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "stockade.labels" (list $ $role) | nindent 4 }}
  annotations: {{ (get $.Values $role).serviceAccountAnnotations | default dict | toJson }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "stockade.labels" (list . "rbac") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "stockade.labels" (list . "rbac") | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  {{- range $role := list "gateway" "worker" }}
  - { kind: ServiceAccount, name: {{ $name }}-{{ $role }}, namespace: {{ $.Release.Namespace }} }
  {{- end }}
