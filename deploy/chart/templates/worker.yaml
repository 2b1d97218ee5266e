{{- $name := include "stockade.name" . }}
{{- $own := list . "worker" }}
{{- $values := .Values.worker }}
{{- $secret := required "give `secret`, the name of a Secret with api-key, sealing.key and database-url" .Values.secret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-worker
  labels: {{- include "stockade.labels" $own | nindent 4 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  # There may be no node for one more.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: {{- include "stockade.labels" $own | nindent 6 }}
  template:
    metadata:
      labels: {{- include "stockade.labels" $own | nindent 8 }}
      annotations:
        checksum/config: {{ include "stockade.config" . | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "7702"
    spec:
      {{- include "stockade.pod" $own | nindent 6 }}
      terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
      # Two on a node would give out the same uids, and each count on all of its memory.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              namespaceSelector: {}
              labelSelector:
                matchLabels: { app.kubernetes.io/name: stockade, app.kubernetes.io/component: worker }
      initContainers:
        {{- range $values.tiers }}
        - name: install-{{ . }}
          image: {{ quote $.Values.image }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          args: [tier, install, {{ . }}]
          env:
            - { name: STOCKADE_DATA_DIR, value: /var/lib/stockade/data }
            {{- range $key, $value := $values.env }}
            - { name: {{ $key }}, value: {{ toString $value | quote }} }
            {{- end }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/stockade }
        {{- end }}
      containers:
        - {{- include "stockade.container" $own | nindent 10 }}
          args:
            - serve
            - --role=worker
            - --config=/etc/stockade/config/config.toml
          ports:
            - { name: cluster, containerPort: 7701 }
            - { name: probes, containerPort: 7702 }
          env:
            - { name: STOCKADE_DATA_DIR, value: /var/lib/stockade/data }
            - { name: STOCKADE_POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: STOCKADE_POD_UID, valueFrom: { fieldRef: { fieldPath: metadata.uid } } }
            - { name: STOCKADE_API_KEY, valueFrom: { secretKeyRef: { name: {{ $secret }}, key: api-key } } }
            - { name: STOCKADE_DATABASE_URL, valueFrom: { secretKeyRef: { name: {{ $secret }}, key: database-url } } }
            - { name: AWS_ACCESS_KEY_ID, valueFrom: { secretKeyRef: { name: {{ $secret }}, key: aws-access-key-id, optional: true } } }
            - { name: AWS_SECRET_ACCESS_KEY, valueFrom: { secretKeyRef: { name: {{ $secret }}, key: aws-secret-access-key, optional: true } } }
            {{- range $key, $value := $values.env }}
            - { name: {{ $key }}, value: {{ toString $value | quote }} }
            {{- end }}
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - { name: config, mountPath: /etc/stockade/config, readOnly: true }
            - { name: certificates, mountPath: /etc/stockade/certificates, readOnly: true }
            - { name: secret, mountPath: /etc/stockade/secret, readOnly: true }
            - { name: data, mountPath: /var/lib/stockade }
      volumes:
        {{- include "stockade.volumes" $own | nindent 8 }}
        - name: secret
          secret: { secretName: {{ $secret }}, defaultMode: 0400 }
        - {{ merge (dict "name" "data") ($values.dataVolume | default (dict "emptyDir" dict)) | toJson }}
