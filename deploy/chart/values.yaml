# docs/cluster.md describes the cluster. The first four must be given.

# Built from deploy/Dockerfile.
image: ""
# Where clients reach the gateways, such as https://stockade.example.com.
url: ""
# s3://BUCKET/PREFIX
storage: ""
# A Secret with `api-key`, `sealing.key` and `database-url`. It may also have `database-ca.crt`, `aws-access-key-id` and
# `aws-secret-access-key`. Only workers get it.
secret: ""

imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Previews are at PORT-ID.DOMAIN, such as https://preview.example.com.
domain: ""
# Whether the Secret has `database-ca.crt`.
databaseCa: false
# For each worker.
databaseConnections: 8
# How long a worker is down before others take over from it.
grace: 30s
# How long a pod that is ending waits for busy sandboxes, and then for open requests.
drain: 60s
# More of the server's configuration, as TOML, for both roles. It is in a ConfigMap, unless `configIsSecret` is set.
config: ""
configIsSecret: false

# Secrets with `ca.crt`, `tls.crt` and `tls.key` for mutual TLS, as cert-manager makes them. A worker's certificate has the
# DNS name worker.stockade, and a gateway's must not. Without them the chart makes its own, and keeps them.
certificates:
  gateway: ""
  worker: ""

gateway:
  replicas: 2
  # More than `drain`.
  terminationGracePeriodSeconds: 90
  # A TLS Secret. Without one, the gateways speak plain HTTP, for a proxy in front of them.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 7700
    annotations: {}
  resources:
    requests: { cpu: 250m, memory: 128Mi }
    limits: { memory: 2Gi }
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 3
  # Beside `container`: isolate, gvisor or microvm. Each pod downloads them when it starts.
  tiers: []
  # Such as AWS_REGION, or AWS_ENDPOINT_URL for storage that is not Amazon's.
  env: {}
  # Storing its sandboxes must fit in this, beside twice `drain`.
  terminationGracePeriodSeconds: 900
  # The source of the volume for its caches and its sandboxes' disks, such as `ephemeral`. By default an emptyDir.
  dataVolume: {}
  # Its sandboxes count against these. A memory limit that is reached ends all of them.
  resources:
    requests: { cpu: "1", memory: 1Gi }
  serviceAccountAnnotations: {}
  nodeSelector: {}
  tolerations: []
  # It needs the metric stockade_worker_load in the custom metrics API.
  autoscaling:
    enabled: false
    minReplicas: 3
    maxReplicas: 20
    load: 600m

# Lets only this release's pods reach a worker's port.
networkPolicy: true
