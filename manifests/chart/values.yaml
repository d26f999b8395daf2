# Where the cluster's DNS pods are. Everything is installed beside them, whatever `helm -n` says.
namespace: kube-system

image:
  repository: nodens
  # Empty for the chart's version.
  tag: ""
  # Such as sha256:0123..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# host: listen on the node's link-local address, and fail open (docs/install.md).
# pod: listen on the pod's own address and touch nothing, for Cilium's Local Redirect Policy.
network: host
# Addresses in place of 169.254.20.10 and fd00:169:254:20::10.
listen: []
# Also take the cluster IP of clusterDns.service, so that the kubelet need not change. Not under IPVS.
takeClusterIP: false
# Let conntrack see UDP to the agent, for network plugins that need it.
conntrack: false
# Remove the rules and the link that a killed NodeLocal DNSCache left, once it holds none of the addresses.
removeNodeLocalDNS: false

clusterDomain: cluster.local
# The cluster's own DNS, which stays. The chart makes a second Service for its pods.
clusterDns:
  # If none is called kube-dns, Helm takes the one labelled k8s-app=kube-dns.
  service: kube-dns
  # Helm copies these two from that Service. Where it cannot, as under `helm template`, they default
  # to the label k8s-app=kube-dns and the pods' ports named dns and dns-tcp.
  selector: {}
  # For example {udp: 1053, tcp: 1053}.
  targetPorts: {}
# The API server's own URL, where its cluster IP does not work from the node.
apiServer: ""

# Whose EndpointSlices are watched: all, headless (for large clusters), or services for none. Names that
# need the others go to the cluster's DNS.
watch: all
# A new agent waits a random part of this before it lists; 0 for none. docs/performance.md says how long suits.
listSpread: 10s
# The agents get a queue of their own in the API server, where they would else share the scheduler's.
# It needs Kubernetes 1.29. The built-in levels have 245 shares in all.
flowSchema:
  enabled: true
  shares: 10

# Watch this node's Pods, for exact names in `nodens tail` and for search-shortcut. RBAC cannot narrow
# the grant to one node: every agent's token could then list all Pods, with their environment.
watchPods: false

# The settings file (docs/settings.md), such as {ttl: 10, routes: {corp.example: [192.0.2.53]}}.
# Changes reach running agents within about a minute. Those that need a restart become flags, and
# so start a rollout.
settings: {}
# Before an install or upgrade, a Job runs `nodens check-config` on the new settings, with the new image.
checkSettings: true
# Files beside it, by name, for hosts-file and tls-ca.
files: {}
# An optional ConfigMap with stubDomains and upstreamNameservers. Empty for none.
kubeDnsConfigMap: kube-dns
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

metrics:
  port: 9253
  prefix: nodens
  # The prometheus.io/* annotations.
  annotations: true
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
  # A PrometheusRule. With the URL of docs/troubleshooting.md, each alert links to its paragraph.
  alerts:
    enabled: false
    labels: {}
    guide: ""
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# From the sizing table in docs/performance.md. There is no limit, since a killed agent helps nobody.
resources:
  requests: {cpu: 100m, memory: 48Mi}
priorityClassName: system-node-critical
tolerations: [{operator: Exists}]
nodeSelector: {kubernetes.io/os: linux}
# In place of the chart's own, which leaves out Fargate and virtual-kubelet nodes.
affinity: {}
# On every object and pod.
commonLabels: {}
podLabels: {}
podAnnotations: {}
# Laid over the chart's own, for the agents' pods and their container.
podSecurityContext: {}
securityContext: {}
serviceAccount:
  create: true
  name: nodens
  annotations: {}
rollout:
  maxSurge: 10%
  minReadySeconds: 5
  # A change to settings or files goes out as a rollout, one node at a time, and stops at the first
  # agent that does not become ready. Otherwise all agents load it at once.
  settings: false
# In place of the chart's own, which starts each new agent before it stops the old one.
updateStrategy: {}

# The second step of uninstalling: replace the agents with pods that clean every Linux node.
teardown: false
# Names of nodes that have left nodeSelector, to clean while the others keep their agents.
teardownNodes: []
