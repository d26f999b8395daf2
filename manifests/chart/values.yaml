# The namespace of the cluster's DNS pods, and no other. The chart installs everything there, whatever `helm -n` says.
namespace: kube-system

image:
  repository: nodens
  # If this is empty, the tag is the chart's version.
  tag: ""
  # A digest such as sha256:0123... overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With host, the agent listens on a link-local address of the node, and adds rules that send queries to the
# cluster's DNS while the agent is down. With pod, it listens on its pod's address and changes nothing on the
# node; use that under Cilium. docs/install.md explains the choice.
network: host
# With network: pod, whether the chart makes the Local Redirect Policy that sends pods' queries to the agents.
# With auto it does if the cluster has that kind. It never does if the DNS Service has another such policy.
redirect: auto
# The addresses to listen on. If this is empty, they are 169.254.20.10 and fd00:169:254:20::10.
listen: []
# Also answer on the cluster IP of clusterDns.service, so that no kubelet has to be reconfigured.
# This does not work when kube-proxy is in IPVS mode.
takeClusterIP: false
# Let conntrack track UDP queries to the agent. Some network plugins pass only tracked replies.
conntrack: false
# Remove the firewall rules and the network interface that NodeLocal DNSCache leaves behind when it is killed.
# The agent first waits until NodeLocal DNSCache no longer listens on any of its addresses.
removeNodeLocalDNS: false

# This must match the kubelet's clusterDomain.
clusterDomain: cluster.local
# The cluster's own DNS server, usually CoreDNS, which keeps running. The chart creates a second Service for
# its pods, nodens-cluster-dns.
clusterDns:
  # If no Service is called kube-dns, the chart uses the one with the label k8s-app=kube-dns.
  service: kube-dns
  # If selector and targetPorts are empty, the chart copies them from that Service. `helm template` cannot read
  # the Service, and uses the label k8s-app=kube-dns and the port names dns and dns-tcp.
  selector: {}
  # For example {udp: 1053, tcp: 1053}.
  targetPorts: {}
  # The names of that Service's own ports, for network: pod. They are found in the same way.
  portNames: {}
# The agents read CoreDNS's Corefile, and send it the names that it has rules for (docs/corefile.md).
corefile:
  # With false, the agents bypass those rules.
  follow: true
  # The Corefile's name in its ConfigMap.
  file: Corefile
  # The ConfigMaps in the Corefile's folder, as CoreDNS's pods mount them. Each has a name, and may have a folder
  # and items. If this is empty, they are [{name: coredns}, {name: coredns-custom, folder: custom}], where the
  # first has the name of clusterDns.service unless that is kube-dns.
  configMaps: []
# The API server's own URL. Set it if nodes cannot reach the API server through its cluster IP.
apiServer: ""

# Which EndpointSlices the agent watches: all of them (all), those of headless Services (headless, which suits
# large clusters), or none (services). The agent forwards queries that need the others to the cluster's DNS.
watch: all
# A new agent waits a random time, up to this long, before it first lists the cluster's objects. With 0 it does
# not wait. docs/performance.md explains how to choose the value.
listSpread: 10s
# Give the agents their own priority level in the API server. Without it they share the scheduler's.
# This needs Kubernetes 1.29. For comparison with shares, the built-in levels have 245 shares in all.
flowSchema:
  enabled: true
  shares: 10

# Watch the Pods on the agent's node, so that `nodens tail` can name every client. The setting search-shortcut
# needs this too. RBAC cannot limit the right to one node, so every agent's token can then list all the Pods in
# the cluster, including the environment variables in their specs.
watchPods: false

# The agent's settings file (docs/settings.md), such as {ttl: 10, routes: {corp.example: [192.0.2.53]}}.
# Running agents load a change within about a minute. The chart passes settings that need a restart as flags,
# so a change to one of those starts a rollout.
settings: {}
# Before an install or upgrade, a Job runs `nodens check-config` on the new settings, with the new image.
checkSettings: true
# If the cluster has network policies, another Job stops an install or upgrade that would change which pods have
# DNS (docs/network-policies.md). With true, it does not run.
acceptPolicyHarm: false
# A map from file names to their content. The chart puts these files beside the settings file, for the settings
# hosts-file and tls-ca.
files: {}
# The ConfigMap from which the agent reads stubDomains and upstreamNameservers. It need not exist.
# With "" it reads none, as CoreDNS reads none. With auto it reads kube-dns where these values replace
# NodeLocal DNSCache (metrics.prefix is coredns, or removeNodeLocalDNS is set), or corefile.follow is false.
kubeDnsConfigMap: auto
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

metrics:
  # Where the agent serves /metrics. The default is the pod's IP, which with network: host is the node's.
  # With 127.0.0.1, only programs on the node can scrape it.
  address: ""
  port: 9253
  prefix: nodens
  # Add the prometheus.io/* annotations to the agents' pods.
  annotations: true
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
  # Create a PrometheusRule. If guide is the URL of docs/troubleshooting.md, each alert links to its section.
  alerts:
    enabled: false
    labels: {}
    guide: ""
  # Create a ConfigMap with a dashboard, which Grafana's sidecar finds by these labels.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# "Sizing" in docs/performance.md explains these requests. There are no limits, so that the agent is never
# killed or throttled for reaching one.
resources:
  requests: {cpu: 100m, memory: 48Mi}
priorityClassName: system-node-critical
tolerations: [{operator: Exists}]
nodeSelector: {kubernetes.io/os: linux}
# If you set this, it replaces the chart's own affinity, which leaves out Fargate and virtual-kubelet nodes.
affinity: {}
# Labels for every object and pod that the chart creates.
commonLabels: {}
podLabels: {}
podAnnotations: {}
# Each key that you set in these two replaces that key in the chart's own security context for the agent.
podSecurityContext: {}
securityContext: {}
serviceAccount:
  create: true
  name: nodens
  annotations: {}
rollout:
  maxSurge: 10%
  minReadySeconds: 5
  # With true, a change to settings or files replaces the agents one node at a time, and stops at the first
  # agent that does not become ready. With false, all the agents reload it at about the same time.
  settings: false
# If you set this, it replaces the chart's own strategy, which starts each new agent before it stops the old one.
updateStrategy: {}

# Replace the agents with pods that remove their addresses and rules from every Linux node. This is step 2 of
# "Uninstalling" in docs/install.md.
teardown: false
# The names of nodes that no longer match nodeSelector. The chart removes the addresses and rules from those
# nodes, while the others keep their agents.
teardownNodes: []
