# In place of NodeLocal DNSCache as Kubernetes ships it: on 169.254.20.10 and the kube-dns cluster IP, with
# no rules of its own. For any other, such as kubespray's, use `nodens preflight`.
takeClusterIP: true
# It reads stub domains there.
kubeDnsConfigMap: kube-dns
settings:
  # SRV targets and PTRs as CoreDNS gives them.
  pod-names: alias
  # For denials too.
  max-ttl: 30s
metrics:
  prefix: coredns
# Its Service selects this.
podLabels:
  k8s-app: node-local-dns
