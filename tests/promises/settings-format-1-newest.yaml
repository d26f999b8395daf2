# The settings that 0.4.0 added to format 1.
supervise: on
max-rate: 1000
corefile: files/Corefile
cluster-dns: 127.0.0.1:9
redirected-service: kube-system/kube-dns
rollout-id: r1
watch-pods: node
policies:
  tenants: {select: tenant, cluster: {same-label: tenant, namespaces: [platform]}}
  sandboxes: {select: sandbox=yes, pods: role=runner, cluster: none, outside: [a.example, "*.b.example", 10.0.0.0/8], mode: audit}
