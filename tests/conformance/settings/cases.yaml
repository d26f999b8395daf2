# Questions about cluster.yaml in this folder, under settings that are off by default.
#
#   settings  the settings file. OTHER is a resolver that gives every name 192.0.2.99; so does the
#             cluster's DNS, with 192.0.2.98. The upstream knows www.example.test and little else.
#   shown     a part of what `check-config` then prints
#   cases     `ask` and `want` as in ../cases.yaml
#     off      the answer with no settings, where that differs
#     explain  a part of what `explain` prints
#
# Those for zonal follow CoreDNS's README and tests, and those for multicluster the specification of KEP-1645.

- settings: "aaaa: off"
  shown: ask for no AAAA records
  cases:
  - {ask: dual.example.test. AAAA, want: NODATA, off: ["AAAA 2001:db8::81"], explain: aaaa is off}
  - {ask: dual.example.test. A, want: [A 192.0.2.81]}
  - {ask: db-2.db.shop.svc AAAA, want: ["AAAA fd00:244::3"]}

- settings: "{aaaa: off, routes: {dual.example.test: {aaaa: on}}}"
  shown: forward dual.example.test. to
  cases:
  - {ask: dual.example.test. AAAA, want: ["AAAA 2001:db8::81"]}
  - {ask: nothing.example.test. AAAA, want: NODATA, off: NXDOMAIN}

- settings: |
    routes:
      example.test: NXDOMAIN
      dual.example.test: refuse
      ok.example.test: OTHER
      244.10.in-addr.arpa: nxdomain
  shown: answer NXDOMAIN for example.test.
  cases:
  - {ask: www.example.test. A, want: NXDOMAIN, off: [A 192.0.2.80], explain: the route for example.test. is nxdomain}
  - {ask: example.test. TXT, want: NXDOMAIN}
  - {ask: dual.example.test. A, want: REFUSED, off: [A 192.0.2.81], explain: is refuse}
  - {ask: a.ok.example.test. A, want: [A 192.0.2.99], off: NXDOMAIN}
  - {ask: out.shop.svc A, want: "NXDOMAIN, CNAME www.example.test.", off: [A 192.0.2.80, CNAME www.example.test.]}
  - {ask: 1.2.244.10.in-addr.arpa. PTR, want: [PTR db-0.db.shop.svc]}
  - {ask: 9.9.244.10.in-addr.arpa. PTR, want: NXDOMAIN, off: [PTR private.example.test.]}
  - {ask: 2.244.10.in-addr.arpa. PTR, want: NODATA, off: NXDOMAIN}

- settings: "{private-reverse: nxdomain, routes: {7.10.in-addr.arpa: {max-ttl: 9}, 172.in-addr.arpa: {max-ttl: 9}}}"
  shown: unknown private addresses
  cases:
  - {ask: 9.9.9.10.in-addr.arpa. PTR, want: NXDOMAIN, off: [PTR private.example.test.], explain: private-reverse}
  - {ask: 9.9.168.192.in-addr.arpa. PTR, want: NXDOMAIN, off: [PTR private.example.test.]}
  - {ask: 9.9.127.100.in-addr.arpa. PTR, want: NXDOMAIN, off: [PTR private.example.test.]}
  - {ask: 9.9.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa. PTR, want: NXDOMAIN, off: [PTR private.example.test.]}
  - {ask: 9.9.128.100.in-addr.arpa. PTR, want: [PTR private.example.test.]}
  - {ask: 9.9.7.10.in-addr.arpa. PTR, want: [PTR private.example.test.]}
  - {ask: 9.9.16.172.in-addr.arpa. PTR, want: [PTR private.example.test.]}
  - {ask: 10.2.96.10.in-addr.arpa. PTR, want: [PTR web.shop.svc]}

- settings: |
    dns64: "64:ff9b::/96"
    hosts: {nat.example: ["64:ff9b::c000:209"]}
    routes:
      mapped.example.test: {dns64: "2001:db8:122::/48"}
      bare.example.test: {aaaa: off}
      b.9.f.f.4.6.0.0.ip6.arpa: {max-ttl: 9}
  shown: "make AAAA records in 64:ff9b::/96"
  cases:
  - {ask: www.example.test. AAAA, want: ["AAAA 64:ff9b::c000:250"], off: NODATA, explain: dns64 makes}
  - {ask: dual.example.test. AAAA, want: ["AAAA 2001:db8::81"]}
  - {ask: mapped.example.test. AAAA, want: ["AAAA 2001:db8:122:c000:2:5200::"], off: ["AAAA ::ffff:192.0.2.82"]}
  - {ask: broken.example.test. AAAA, want: ["AAAA 64:ff9b::c000:253"], off: SERVFAIL}
  - {ask: bare.example.test. AAAA, want: NODATA}
  - {ask: nothing.example.test. AAAA, want: NXDOMAIN}
  - {ask: out.shop.svc AAAA, want: ["AAAA 64:ff9b::c000:250", CNAME www.example.test.], off: [CNAME www.example.test.]}
  - {ask: web.shop.svc AAAA, want: NODATA}
  - {ask: 0.5.2.0.0.0.0.c.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.b.9.f.f.4.6.0.0.ip6.arpa. PTR, want: [PTR www.example.test.], off: NXDOMAIN, explain: dns64 prefix}
  - {ask: 0.5.2.0.0.0.0.c.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.b.9.f.f.4.6.0.0.ip6.arpa. TXT, want: NODATA, off: NXDOMAIN}
  - {ask: 9.0.2.0.0.0.0.c.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.b.9.f.f.4.6.0.0.ip6.arpa. PTR, want: [PTR nat.example.], off: NXDOMAIN}

- settings: '{aaaa: off, dns64: "64:ff9b::/96"}'
  shown: ask for no AAAA records; make AAAA
  cases:
  - {ask: dual.example.test. AAAA, want: ["AAAA 64:ff9b::c000:251"], off: ["AAAA 2001:db8::81"]}

- settings: |
    routes:
      legacy.cluster.local: OTHER
      shop.svc.cluster.local: OTHER
      blog.svc.cluster.local: {max-ttl: 9}
  shown: forward what the cluster lacks in legacy.cluster.local.
  cases:
  - {ask: old.legacy A, want: [A 192.0.2.99], off: NXDOMAIN, explain: takes the name}
  - {ask: ghost.shop.svc A, want: [A 192.0.2.99], off: NXDOMAIN}
  - {ask: web.shop.svc A, want: [A 10.96.2.10]}
  - {ask: web.shop.svc AAAA, want: NODATA}
  - {ask: ghost.blog.svc A, want: NXDOMAIN}

- settings: |
    hosts:
      "*.apps.example": [192.0.2.10]
      "*.deep.apps.example.": [192.0.2.11]
      one.apps.example: [192.0.2.12]
    aliases:
      "*.ingress.example": web.shop.svc.cluster.local
      own.ingress.example: news.blog.svc.cluster.local
  shown: answer 2 aliases and 3 hosts
  cases:
  - {ask: a.apps.example. A, want: [A 192.0.2.10], off: NXDOMAIN, explain: static host}
  - {ask: a.b.c.Apps.example. A, want: [A 192.0.2.10], off: NXDOMAIN}
  - {ask: a.apps.example. AAAA, want: NODATA, off: NXDOMAIN}
  - {ask: a.deep.apps.example. A, want: [A 192.0.2.11], off: NXDOMAIN}
  - {ask: one.apps.example. A, want: [A 192.0.2.12], off: NXDOMAIN}
  - {ask: apps.example. A, want: NXDOMAIN}
  - {ask: 10.2.0.192.in-addr.arpa. PTR, want: NXDOMAIN}
  - {ask: a.b.ingress.example. A, want: [A 10.96.2.10], off: NXDOMAIN, explain: an alias for web.shop}
  - {ask: own.ingress.example. A, want: [A 10.96.2.12], off: NXDOMAIN}
  - {ask: ingress.example. A, want: NXDOMAIN}

- settings: "namespaces: [Shop, absent]"
  shown: serve only the namespaces absent, shop
  cases:
  - {ask: web.shop.svc A, want: [A 10.96.2.10]}
  - {ask: news.blog.svc A, want: NXDOMAIN, off: [A 10.96.2.12], explain: "the setting namespaces has only absent, shop"}
  - {ask: blog.svc A, want: NXDOMAIN, off: NODATA}
  - {ask: absent.svc A, want: NXDOMAIN}
  - {ask: 10-0-0-1.blog.pod A, want: NXDOMAIN, off: [A 10.0.0.1]}
  - {ask: 12.2.96.10.in-addr.arpa. PTR, want: NXDOMAIN, off: [PTR news.blog.svc]}
  - {ask: 1.1.244.10.in-addr.arpa. PTR, want: NXDOMAIN, off: [PTR 10-244-1-1.news.blog.svc]}

- settings: "namespace-labels: team in (Sales, Press),kubernetes.io/metadata.name"
  shown: serve only namespaces labelled team in
  cases:
  - {ask: web.shop.svc A, want: [A 10.96.2.10]}
  - {ask: news.blog.svc A, want: NXDOMAIN, off: [A 10.96.2.12], explain: do not match namespace-labels}

- settings: "service-labels: tier=front"
  shown: serve only Services labelled tier=front
  cases:
  - {ask: news.blog.svc A, want: [A 10.96.2.12]}
  - {ask: idle.shop.svc A, want: NXDOMAIN, off: [A 10.96.2.11], explain: do not match service-labels}
  - {ask: db-0.db.shop.svc A, want: NXDOMAIN, off: [A 10.244.2.1]}

- settings: "empty-services: nxdomain"
  shown: deny Services that have no ready endpoint
  cases:
  - {ask: idle.shop.svc A, want: NXDOMAIN, off: [A 10.96.2.11], explain: "empty-services is nxdomain, and not ready"}
  - {ask: _http._tcp.idle.shop.svc SRV, want: NXDOMAIN, off: [SRV 80 idle.shop.svc]}
  - {ask: web.shop.svc A, want: [A 10.96.2.10]}
  - {ask: out.shop.svc CNAME, want: [CNAME www.example.test.]}

- settings: "pod-records: verified"
  shown: ask the cluster's DNS about others
  cases:
  - {ask: 10-244-0-1.shop.pod A, want: [A 10.244.0.1]}
  - {ask: 10-3-0-1.shop.pod A, want: [A 192.0.2.98], off: [A 10.3.0.1]}
  - {ask: 10-244-0-2.shop.pod A, want: [A 10.244.0.2]}
  - {ask: 10-244-0-1.blog.pod A, want: [A 192.0.2.98], off: [A 10.244.0.1], explain: leaves this name to the cluster's DNS}
  - {ask: 10-244-0-77.shop.pod A, want: [A 192.0.2.98], off: [A 10.244.0.77]}
  - {ask: 10-244-0-1.absent.pod A, want: NXDOMAIN}
  - {ask: word.shop.pod A, want: NXDOMAIN}

- settings: "fallthrough: [blog.svc.cluster.local, in-addr.arpa]"
  shown: about unknown names in blog.svc.cluster.local.
  cases:
  - {ask: ghost.blog.svc A, want: [A 192.0.2.98], off: NXDOMAIN}
  - {ask: ghost.shop.svc A, want: NXDOMAIN}

- settings: "external-domain: ext.example"
  shown: serve external addresses in ext.example.
  cases:
  - {ask: lb.shop.ext.example. A, want: [A 198.51.100.1, A 198.51.100.2], off: NXDOMAIN, explain: Service shop/lb}
  - {ask: lb.shop.ext.example. AAAA, want: ["AAAA 2001:db8::2"], off: NXDOMAIN}
  - {ask: lb.shop.ext.example. TXT, want: NODATA, off: NXDOMAIN}
  - {ask: _http._tcp.lb.shop.ext.example. SRV, want: [SRV 80 lb.shop.ext.example.], off: NXDOMAIN}
  - {ask: elb.shop.ext.example. A, want: [A 192.0.2.80, CNAME www.example.test.], off: NXDOMAIN}
  - {ask: _http._tcp.elb.shop.ext.example. SRV, want: [SRV 80 www.example.test.], off: NXDOMAIN}
  - {ask: web.shop.ext.example. A, want: NXDOMAIN, explain: has no externalIPs}
  - {ask: ghost.shop.ext.example. A, want: NXDOMAIN, explain: no Service has the name}
  - {ask: shop.ext.example. A, want: NODATA, off: NXDOMAIN}
  - {ask: ext.example. NS, want: [NS ns.dns], off: NXDOMAIN}

- settings: "{external-domain: ext.example, routes: {ext.example: OTHER}}"
  shown: forward what the cluster lacks in ext.example.
  cases:
  - {ask: www.ext.example. A, want: [A 192.0.2.99], off: NXDOMAIN}
  - {ask: shop.ext.example. A, want: [A 192.0.2.99], off: NXDOMAIN}
  - {ask: ext.example. A, want: [A 192.0.2.99], off: NXDOMAIN}
  - {ask: lb.shop.ext.example. AAAA, want: ["AAAA 2001:db8::2"], off: NXDOMAIN}

- settings: "routes: {svc.cluster.local: OTHER}"
  shown: forward what the cluster lacks in svc.cluster.local.
  cases:
  - {ask: shop.svc A, want: NODATA}

# The cluster domain lies within this one, and its denials stay at home.
- settings: "{external-domain: local, routes: {local: OTHER}, multicluster: off}"
  shown: forward what the cluster lacks in local.
  cases:
  - {ask: printer.local. A, want: [A 192.0.2.99], off: NXDOMAIN}
  - {ask: secret.shop.svc A, want: NXDOMAIN}
  - {ask: dns-version.off. TXT, want: NXDOMAIN}

- settings: "multicluster: on"
  shown: serve ServiceImports in clusterset.local.
  cases:
  - {ask: dns-version.clusterset.local. TXT, want: ['TXT "1.0.0"'], off: NXDOMAIN}
  - {ask: web.shop.svc.clusterset.local. A, want: [A 10.42.0.1], off: NXDOMAIN}
  - {ask: web.shop.svc.clusterset.local. AAAA, want: ["AAAA fd00:42::1"], off: NXDOMAIN}
  - {ask: _https._tcp.web.shop.svc.clusterset.local. SRV, want: [SRV 443 web.shop.svc.clusterset.local.], off: NXDOMAIN}
  - {ask: 1.0.42.10.in-addr.arpa. PTR, want: [PTR web.shop.svc.clusterset.local.], off: NXDOMAIN}
  - {ask: one.web.shop.svc.clusterset.local. A, want: NXDOMAIN}
  - {ask: web-0.one.web.shop.svc.clusterset.local. A, want: NXDOMAIN, explain: is not headless}
  - {ask: pets.shop.svc.clusterset.local. A, want: [A 10.1.0.1, A 10.1.0.2, A 10.2.0.1], off: NXDOMAIN}
  - {ask: pet-0.one.pets.shop.svc.clusterset.local. A, want: [A 10.1.0.1], off: NXDOMAIN}
  - {ask: pet-0.two.pets.shop.svc.clusterset.local. A, want: [A 10.2.0.1], off: NXDOMAIN}
  - {ask: pet-3.one.pets.shop.svc.clusterset.local. A, want: NXDOMAIN, explain: it has 10-1-0-2.one.pets}
  - {ask: pet-0.pets.shop.svc.clusterset.local. A, want: NXDOMAIN}
  - {ask: one.pets.shop.svc.clusterset.local. A, want: NODATA, off: NXDOMAIN}
  - ask: _peer._tcp.pets.shop.svc.clusterset.local. SRV
    want:
    - SRV 7000 pet-0.one.pets.shop.svc.clusterset.local.
    - SRV 7000 10-1-0-2.one.pets.shop.svc.clusterset.local.
    - SRV 7000 pet-0.two.pets.shop.svc.clusterset.local.
    off: NXDOMAIN
  - {ask: 1.0.1.10.in-addr.arpa. PTR, want: [PTR pet-0.one.pets.shop.svc.clusterset.local.], off: NXDOMAIN}
  - {ask: 1.0.2.10.in-addr.arpa. PTR, want: [PTR pet-0.derived.shop.svc]}
  - {ask: 1.2.244.10.in-addr.arpa. PTR, want: [PTR db-0.db.shop.svc]}
  - {ask: far-0.three.us-east1.remote.shop.svc.clusterset.local. A, want: [A 10.3.0.1], off: NXDOMAIN}
  - {ask: us-east1.remote.shop.svc.clusterset.local. A, want: NODATA, off: NXDOMAIN}
  - {ask: x.far-0.three.us-east1.remote.shop.svc.clusterset.local. A, want: NXDOMAIN}
  - {ask: remote.shop.svc.clusterset.local. SRV, want: [SRV 7000 far-0.three.us-east1.remote.shop.svc.clusterset.local.], off: NXDOMAIN}
  - {ask: none.shop.svc.clusterset.local. A, want: NXDOMAIN, explain: see whether a cluster exports it}
  - {ask: db.shop.svc.clusterset.local. A, want: NXDOMAIN, explain: no ServiceImport has the name}
  - {ask: pets.shop.svc A, want: NXDOMAIN}
  - {ask: web.shop.svc A, want: [A 10.96.2.10]}

- settings: "zonal: on"
  shown: pin._zone
  cases:
  - {ask: east.pin._zone.db.shop.svc A, want: [A 10.244.2.1, A 10.244.2.2], off: NXDOMAIN}
  - {ask: west.prefer._zone.db.shop.svc A, want: [A 10.244.2.3], off: NXDOMAIN}
  - {ask: dc.example.com.pin._zone.db.shop.svc A, want: [A 10.244.2.4], off: NXDOMAIN}
  - {ask: north.pin._zone.db.shop.svc A, want: NODATA, off: NXDOMAIN, explain: "it has some in dc.example.com, east, west"}
  - {ask: north.prefer._zone.db.shop.svc A, want: [A 10.244.2.1, A 10.244.2.2, A 10.244.2.3, A 10.244.2.4, A 10.244.2.6], off: NXDOMAIN}
  - {ask: east.pin._zone.db.shop.svc SRV, want: [SRV 7000 db-0.db.shop.svc, SRV 7000 db-1.db.shop.svc], off: NXDOMAIN}
  - {ask: east.pin._zone.db.shop.svc TXT, want: NODATA, off: NXDOMAIN}
  - {ask: pin._zone.db.shop.svc A, want: NODATA, off: NXDOMAIN}
  - {ask: east.florp._zone.db.shop.svc A, want: NXDOMAIN}
  - {ask: east.pin._zone.web.shop.svc A, want: NXDOMAIN, explain: is not headless}
  - {ask: east.pin._zone.ghost.shop.svc A, want: NXDOMAIN}
  - {ask: db.shop.svc A, want: [A 10.244.2.1, A 10.244.2.2, A 10.244.2.3, A 10.244.2.4, A 10.244.2.6], explain: "counts only with same-zone: prefer"}

- settings: "same-zone: prefer"
  shown: as the cluster gives it
  cases:
  - {ask: db.shop.svc A, want: [A 10.244.2.1, A 10.244.2.2], off: [A 10.244.2.1, A 10.244.2.2, A 10.244.2.3, A 10.244.2.4, A 10.244.2.6], explain: only its endpoints in "east"}
  - {ask: db.shop.svc AAAA, want: ["AAAA fd00:244::3"], explain: so all are given}
  - {ask: _admin._tcp.db.shop.svc SRV, want: [SRV 7001 db-2.db.shop.svc], explain: so all are given}
  - {ask: db-2.db.shop.svc A, want: [A 10.244.2.3]}
  - {ask: cache.shop.svc A, want: [A 10.244.3.1], off: [A 10.244.3.1, A 10.244.3.2, A 10.244.3.3], explain: on this node}
  - {ask: queue.shop.svc A, want: [A 10.244.4.2], off: [A 10.244.4.2, A 10.244.4.3]}
  - ask: _peer._tcp.queue.shop.svc SRV
    want: [SRV 7000 10-244-4-2.queue.shop.svc]
    off: [SRV 7000 10-244-4-2.queue.shop.svc, SRV 7000 10-244-4-3.queue.shop.svc]
  - {ask: far.shop.svc A, want: [A 10.244.5.1, A 10.244.5.2], explain: so all are given}
  - {ask: plain.shop.svc A, want: [A 10.244.6.1, A 10.244.6.2]}

- settings: "{same-zone: prefer, node-zone: West, zonal: on}"
  shown: this node's zone, west
  cases:
  - {ask: far.shop.svc A, want: [A 10.244.5.1], off: [A 10.244.5.1, A 10.244.5.2]}
  - {ask: south.prefer._zone.far.shop.svc A, want: [A 10.244.5.1, A 10.244.5.2], off: NXDOMAIN}
