image:
  # The repository of the image built from the Containerfile. Required: no image is published.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# One replica is the leader; the others are standbys that keep their caches synced and serve reads.
replicas: 2

# Label value on the objects that this hub owns in members. Hubs that share a member need distinct ids.
fleetId: default

# error, warn, info or debug.
logLevel: info

members:
  # Other namespaces to read member Secrets from, such as argocd. They must exist.
  secretNamespaces: []
  # A label selector that member Secrets must match, such as "env=prod".
  selector: ""
  # Credential plugins that a member's kubeconfig may run, by name. They must be in the image.
  allowExecPlugins: []
  # Accept members whose TLS certificate is not verified. Plain HTTP is never accepted.
  allowInsecure: false
  # Treat every member as restricted: a tenant may place only where a FleetRoleBinding names it.
  defaultRestricted: false

tenants:
  # The only tenant namespaces where Landfall may read Secrets, ConfigMaps and ServiceAccounts
  # and save revisions. They must exist. Empty: every namespace.
  namespaces: []

api:
  # "[::]" in an IPv6 cluster.
  address: 0.0.0.0
  port: 8080
  tls:
    enabled: true
    # An existing kubernetes.io/tls Secret. Empty: the chart generates one and preserves it across upgrades.
    existingSecret: ""
    # With existingSecret: the PEM certificate of its CA, which Prometheus uses to verify the server.
    ca: ""

service:
  type: ClusterIP
  port: 443
  annotations: {}

# Accepts the agents of members that the hub cannot dial. A load balancer or ingress must use TLS passthrough.
tunnel:
  enabled: false
  port: 8443
  service:
    type: LoadBalancer
    port: 443
    annotations: {}

# Requires the `bind` verb on a role to bind that role, and the `escalate` verb to write a FleetRole.
# Without these policies, whoever may create a FleetRoleBinding can grant any role.
admissionPolicy:
  enabled: true

# serviceMonitor and prometheusRule require the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the API and /metrics. CLI requests come from the hub's API server.
  from: []

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

# Additional arguments of `landfall run`, such as --failover-brake.
extraArgs: []
extraEnv: []
serviceAccountAnnotations: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
