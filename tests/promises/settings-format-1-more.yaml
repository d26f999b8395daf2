# The settings that 0.3.0 added to format 1.
node-setup: on
remove-nodelocaldns: on
max-udp-size: 4096
rotate: off
namespaces: [shop, blog]
namespace-labels: "team in (sales, press)"
service-labels: ["tier=front", "!legacy"]
empty-services: nxdomain
external-domain: ext.example
multicluster: clusterset.local
zonal: on
same-zone: prefer
node-zone: east
pod-records: verified
cluster-dns: 127.0.0.10
upstream: 127.0.0.8
fallthrough: [blog.svc.cluster.local, in-addr.arpa]
private-reverse: nxdomain
query-log: {rcodes: [SERVFAIL, REFUSED], names: [corp.example], slower-than: 100ms, sample: 1%}
min-negative-ttl: 5s
aaaa: off
dns64: "64:ff9b::/96"
edns: off
routes: {ads.example: nxdomain, no.example: refuse, legacy.cluster.local: 127.0.0.9}
hosts: {"*.apps.example": [192.0.2.10]}
aliases: {"*.ingress.example": gateway.shop.svc.cluster.local}
