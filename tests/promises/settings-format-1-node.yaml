# Every setting of format 1 but `from`, which rules out the API.
ttl: 10
pod-names: alias
pod-records: off
cluster-dns: [127.0.0.10]
fallthrough: on
max-stale: 10m
search-shortcut: on
hosts-file: [files/hosts]
kube-dns-config: files/kube-dns
resolv-conf: files/resolv.conf
allow: [10.244.0.0/16, "fd00::/8", 192.0.2.1]

upstream: [127.0.0.2, "127.0.0.3:8853"]
order: fastest
protocol: tls
tls-server-name: dns.example
tls-ca: files/ca.pem
timeout: 3s
max-connection-age: 1m
min-ttl: 1
max-ttl: 10m
max-negative-ttl: 30s
failure-ttl: 5s
serve-stale: 2h
prefetch: off

kubeconfig: files/kubeconfig
api-server: https://127.0.0.1:6443
watch: services
list-spread: 30s
watch-timeout: 2m
watch-pods: node-1
cluster-domain: k8s.example
cluster-dns-service: kube-system/nodens-cluster-dns
check-cluster-domain: on
cache-size: 16Mi
listen: [169.254.25.10, "[fd00:169:254:20::10]:53"]
workers: 2
max-in-flight: 1000
max-in-flight-per-client: 100
max-tcp-connections: 500
max-tcp-connections-per-client: 50
node-setup: on
take-service: kube-system/kube-dns
conntrack: on
admin: 127.0.0.1:9254
metrics-prefix: coredns
socket: control.sock
namespace-metrics: on
query-log: on
log-format: json
log-level: debug

routes:
  corp.example: [127.0.0.4, "127.0.0.5:5353"]
  lab.corp.example: {max-ttl: 10s}
  clusterset.local: cluster-dns
  all.example:
    upstream: 127.0.0.6
    order: random
    protocol: tls
    tls-server-name: dns.all.example
    tls-ca: files/ca.pem
    timeout: 500ms
    max-connection-age: 10s
    min-ttl: 5
    max-ttl: 2m
    max-negative-ttl: 5
    failure-ttl: 0
    serve-stale: 0
    prefetch: on

hosts:
  registry.corp.example: [192.0.2.10, "2001:db8::10"]

aliases:
  api.corp.example: api.shop.svc.k8s.example
  "*.apps.corp.example": "*.shop.svc.k8s.example"
