{{- $name := include "stockade.name" . }}
{{- $own := list . "gateway" }}
{{- $values := .Values.gateway -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-gateway
  labels: {{- include "stockade.labels" $own | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- include "stockade.labels" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stockade.labels" $own | nindent 8 }}
      annotations:
        checksum/config: {{ include "stockade.config" . | sha256sum }}
    spec:
      {{- include "stockade.pod" $own | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "stockade.labels" $own | nindent 14 }}
      containers:
        - {{- include "stockade.container" $own | nindent 10 }}
          args:
            - serve
            - --role=gateway
            - --config=/etc/stockade/config/config.toml
            {{- if $values.tlsSecret }}
            - --tls-cert=/etc/stockade/tls/tls.crt
            - --tls-key=/etc/stockade/tls/tls.key
            {{- end }}
          ports:
            - { name: http, containerPort: 7700 }
            - { name: probes, containerPort: 7702 }
          # The Service sends it requests for a moment after it has begun to end.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/stockade/config, readOnly: true }
            - { name: certificates, mountPath: /etc/stockade/certificates, readOnly: true }
            {{- if $values.tlsSecret }}
            - { name: tls, mountPath: /etc/stockade/tls, readOnly: true }
            {{- end }}
      volumes:
        {{- include "stockade.volumes" $own | nindent 8 }}
        {{- with $values.tlsSecret }}
        - name: tls
          secret: { secretName: {{ . }} }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "stockade.labels" $own | nindent 4 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "stockade.labels" $own | nindent 4 }}
  ports:
    - { name: {{ ternary "https" "http" (not (empty $values.tlsSecret)) }}, port: {{ $values.service.port }}, targetPort: http }
