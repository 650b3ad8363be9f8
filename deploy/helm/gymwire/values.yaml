# docs/deployment.md explains how these work together.

image:
  # No image is published: build deploy/Dockerfile and push it where your nodes can pull it.
  repository: gymwire
  # By default, the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Names the Deployment and the Service. By default RELEASE-gymwire, or RELEASE if that says gymwire.
fullnameOverride: ""
# Not used while autoscaling is on.
replicas: 2

# A server runs one worker for each CPU of the limit, rounded up. With no limit, it goes by the request.
# With neither, set settings.workers, or it runs one for each core of the node.
resources:
  requests: {cpu: 2, memory: 2Gi}
  limits: {cpu: 2, memory: 2Gi}

# Modules in the image that register environments.
imports: []
# Wrappers that clients may use besides Gymnasium's harmless ones, each as module:Class.
allowWrappers: []
# Any other server setting by its name, such as step_timeout or allow_envs.
settings:
  log_format: json
  max_slots: 4096
  max_snapshot_bytes: 512MiB
# The text of a TOML settings file. Presets belong here, where 1 and 1.0 stay distinct.
config: ""
# More variables for the container, as Kubernetes writes them.
env: []
envFrom: []
volumes: []
volumeMounts: []
# The size of /tmp, the only place that the container can write to besides its volumes.
tmpSize: 1Gi

# "::" on an IPv6 cluster.
host: 0.0.0.0
ports:
  grpc: 50051
  # Only the probes use it.
  health: 50052
  metrics: 9464
# Where clients step the workers directly. The server tells them this number, so whatever stands in
# between must keep it. settings.direct: false closes the port.
directPort: 50053

# The token and the snapshot key are made at install and kept, unless you name Secrets of your own.
token:
  enabled: true
  existingSecret: ""
  key: token
snapshotKey:
  existingSecret: ""
  key: snapshot-key
# Several tokens, as JSON: {"team-a": {"token": "...", "max_slots": 512}}
tenants:
  existingSecret: ""
  key: tenants
tls:
  # A Secret with tls.crt and tls.key. Turns TLS on.
  existingSecret: ""
  # Accept only clients with a certificate from that Secret's ca.crt.
  requireClientCertificates: false

drain:
  # A stopping pod serves this long first, while Services and load balancers forget it.
  delaySeconds: 5
  # Then its clients have this long to move away. It exits as soon as they have.
  seconds: 60
# A new pod is ready this long before an old one stops. Cover your DNS cache's lifetime.
minReadySeconds: 30
# How many new pods an upgrade starts at once. No old pod stops before its replacement is ready.
maxSurge: 1
# The longest that starting the workers and importing the modules may take.
startupSeconds: 180

disruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Percent of the CPU request; 0 leaves CPU out. A worker that polls for a quick client's next step
  # counts as a full core, so prefer targetSlots for cheap environments.
  targetCpuPercent: 70
  # Occupied slots a pod; 0 leaves them out. Needs gymwire_slots_used in the custom metrics API.
  targetSlots: 0
  # Actors idle while a learner trains, so be slow to take their servers away.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}

# A second Service, RELEASE-gymwire-external, for clients that cannot reach pods.
externalService:
  enabled: false
  # NodePort would change the direct port's number, so it carries gRPC alone.
  type: LoadBalancer
  annotations: {}
  loadBalancerSourceRanges: []

networkPolicy:
  enabled: true
  # Who may reach the gRPC port and the direct port. An empty list is nobody.
  clients:
    - podSelector: {}
  # Who may reach the metrics port.
  scrapers:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # Egress rules. The server itself connects to nothing, not even DNS.
  egress: []

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
# A ConfigMap with the dashboard, for Grafana's sidecar to find by these labels.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Snapshots are exact within one CPU family: on a mixed cluster, select one.
nodeSelector: {}
tolerations: []
affinity: {}
# If empty, pods prefer different nodes.
topologySpreadConstraints: []
priorityClassName: ""
# gymwire is no sandbox. For environments that run an agent's commands, name a runtime such as gVisor or Kata.
runtimeClassName: ""
serviceAccountName: ""
podLabels: {}
podAnnotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
