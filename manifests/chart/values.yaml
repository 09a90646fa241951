# How a scheduler reaches trimtab. docs/install.md helps to choose.
#   second-scheduler  a stock kube-scheduler of its own, with trimtab as its sidecar
#   control-plane     on every control-plane node, where the cluster's scheduler calls it on loopback
#   service           behind a Service, where the cluster's scheduler calls it with a client certificate
attach: second-scheduler
# Has the scheduler call prioritize alone, without filter and bind.
prioritizeOnly: false

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Any key of docs/reference/configuration.md. The chart sets the certificate files and any
# address that you leave out, and grants the rights that these settings need.
config:
  extender:
    # Or shadow, to rank pods without placing them.
    mode: active
  rebalancer:
    # "off", dry-run or active. Quote "off", which Helm would read as false.
    mode: dry-run
  # recommend or active installs the ServiceScaler CRD and its rights.
  # scaling:
  #   mode: recommend

# Rights beyond those that `config` calls for.
rbac:
  # Keeps the right to evict outside active mode, so that moves under way can finish.
  evict: false
  # For pods that opt in to Surge one by one, without config.rebalancer.allow.surge.
  surge: false
  # For Surge where only those who may delete a pod may change its owners, as on OpenShift.
  # `trimtab doctor` says when it is needed. A second scheduler has this right anyway.
  deletePods: false

secondScheduler:
  # What pods give as their schedulerName.
  name: trimtab
  image:
    repository: registry.k8s.io/kube-scheduler
    # The cluster's version if empty.
    tag: ""
  # 100 offers trimtab every node; 0 leaves the sample's size to the scheduler.
  percentageOfNodesToScore: 0
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Gives pods to the second scheduler in namespaces labelled trimtab.dev/scheduler=enabled.
webhook:
  enabled: false

# Experimental: agents that move a bare pod with its memory. Each is root on its node, through containerd's socket.
# docs/reference/checkpoint.md says what is lost.
checkpoint:
  enabled: false
  containerdSocket: /run/containerd/containerd.sock
  # The nodes that get an agent.
  nodeSelector: {}
  tolerations: [{operator: Exists}]

# For the webhook, and for the extender behind a Service.
tls:
  # helm, cert-manager, or existing for Secrets that you make.
  issuer: helm
  # How long an issued certificate lasts.
  days: 3650
  # With `existing`: the CA of the webhook's certificate, as PEM.
  caBundle: ""

service:
  # A fixed address, for a scheduler that cannot resolve Service names.
  clusterIP: ""

# A `listen` address in `config` wins over its port here.
ports:
  extender: 8888
  admin: 9090
  webhook: 9443
  scheduler: 10259

# Outside kube-system, gives trimtab's API requests the priority that they would have there.
flowSchema:
  enabled: true

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach each port. An empty list admits all.
  adminFrom: []
  extenderFrom: []
  webhookFrom: []

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  # On the PrometheusRule, for Prometheus to select it.
  labels: {}
  # On every alert, for Alertmanager to route it. They win over the shipped ones.
  alertLabels: {}
  # Where your team reads docs/reference/runbooks.md. Each alert adds its own anchor.
  runbookUrl: docs/reference/runbooks.md
  # Names of alerts to leave out.
  disabled: []

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Runs `trimtab drain` before `helm uninstall` removes anything.
drain:
  enabled: true
  timeout: 4m

# A CronJob that records the cluster, fine-tunes the placement model, and judges the result.
# docs/reference/models.md explains it.
learning:
  enabled: false
  suspend: false
  schedule: "17 3 * * 0"
  # How much history it learns from.
  period: 7d
  # Makes a candidate that passes the gate the current model of config.model.store.
  promote: false
  # More flags for `trimtab train placement`.
  trainArgs: []
  # For the job alone, after the shared `extraEnv` and `extraEnvFrom`: keys that may write to the store.
  extraEnv: []
  extraEnvFrom: []
  resources:
    requests: {cpu: "1", memory: 1Gi}

# With `attach: control-plane` there is one pod on each such node instead.
replicas: 2
# An existing class. If empty, the chart makes one.
priorityClassName: ""
resources:
  requests: {cpu: 100m, memory: 256Mi}
podLabels: {}
podAnnotations: {}
# Set kubernetes.io/arch for an image of one architecture. Otherwise pods run on amd64 and arm64.
nodeSelector: {}
tolerations: []
# For a Prometheus token, CA or headers file, or a model of your own. The learning job gets them too.
extraVolumes: []
extraVolumeMounts: []
# For the keys and endpoint of S3, as a container's `env` and `envFrom`.
extraEnv: []
extraEnvFrom: []
