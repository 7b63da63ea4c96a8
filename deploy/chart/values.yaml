image:
  repository: ""  # Required: where you pushed the image that the Dockerfile builds.
  tag: ""         # Unset: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

# Setpoint's config file. With `kafka` and `redis`, or with `bundled.enabled`, the chart runs workers, actuators and a
# scraper. Otherwise it runs one Pod that is all three, and that takes the `args` and `env` of each.
settings: {}
#  prometheus: {url: http://prometheus.monitoring:9090}
#  kafka: kafka-0.kafka:9092,kafka-1.kafka:9092
#  kafka_username: setpoint
#  redis: rediss://redis:6379

# Settings that come from Secrets. Each is mounted as a file, in only the Pods that need it.
secrets: {}
#  signing_key: {name: setpoint, key: signing-key}
#  kafka_password: {name: kafka-user, key: password}
#  kafka_ca_file: {name: kafka-ca, key: ca.crt}

# Where the workloads are. Unset: the release's own namespace. ["*"]: everywhere.
namespaces: []

rbac:
  create: true
  # The kinds that may be scaled.
  workloads:
    - apiGroups: [apps]
      resources: [deployments, statefulsets]
  # The kinds that a deployment's `config` may patch, in the same form.
  config: []
  # Lets `control: replicas` create and delete Pods.
  managedPods: false
  # Lets the actuator patch Pods, so that a scale-down takes the least loaded one.
  deletionCost: true
  # Lets a pool's `node_selector` read Nodes, and the Pods of every namespace.
  nodes: false

# The one Pod, which keeps its state on a volume.
run:
  storage: 1Gi  # It must be larger than settings.state_max_mb, which is 512 unless set.
  storageClassName: null
  migrate: false  # Set it in the upgrade that adds Kafka and Redis, to move the state there.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Apps and pools for the one Pod to apply. A change needs no restart.
specs: []

worker:
  replicas: 2
  args: []  # Such as [--policy, "mine=policies:decide"].
  env: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

actuator:
  enabled: true
  replicas: 2
  dryRun: false       # Log commands instead of carrying them out. Its roles then allow no change to a workload.
  only: []            # Names or patterns of apps and pools, for the scraper too. Unset: all.
  maxReplicas: null   # Of one deployment, whatever a spec says.
  maxInstances: null  # Of one pool.
  cloud: ""           # ec2: also launch, drain and terminate the Nodes of pools.
  serviceAccountAnnotations: {}  # Such as eks.amazonaws.com/role-arn.
  args: []            # Such as [--region, eu-west-1].
  env: []
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}

scraper:
  enabled: true
  args: []
  env: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# Applies the ScaledApp and CapacityPool objects in `namespaces`, and writes their status.
reconciler:
  enabled: null  # Unset: on in the one Pod, and off on Kafka and Redis, where it is a Pod of its own.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

# For every Pod of Setpoint's. Keep them off the Nodes that Setpoint itself may terminate.
pod:
  annotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  env: []  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  volumes: []
  volumeMounts: []

monitoring:
  prometheusOperator: false  # A PodMonitor, and the alerts as a PrometheusRule.
  labels: {}                 # By which your Prometheus selects those two.
  grafanaDashboard: false    # A ConfigMap for Grafana's sidecar.

# One Kafka node and one Redis, without passwords, for a trial. While either is down, nothing scales.
bundled:
  enabled: false
  storageClassName: null
  kafka:
    image: apache/kafka:4.4.0
    storage: 20Gi
    resources:
      requests: {cpu: 250m, memory: 1Gi}
  redis:
    image: redis:8
    storage: 1Gi
    resources:
      requests: {cpu: 50m, memory: 128Mi}
