# Lets a namespace that restricts egress reach DNS. Alone, it would deny all other egress.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: allow-dns}
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
  # The agent. With takeClusterIP, add the kube-dns cluster IP here too.
  - to:
    - ipBlock: {cidr: 169.254.20.10/32}
    - ipBlock: {cidr: "fd00:169:254:20::10/128"}
    ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
  # The cluster's DNS pods, for failing open, and the agent's own on the pod network. Any port,
  # since theirs differ between distributions.
  - to:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {app.kubernetes.io/name: nodens}}
