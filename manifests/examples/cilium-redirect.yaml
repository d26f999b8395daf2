# Sends the kube-dns Service to the agent on the same node, for an install whose chart does not (redirect: false).
# It has not been run against Cilium.
apiVersion: cilium.io/v2
kind: CiliumLocalRedirectPolicy
metadata: {name: nodens, namespace: kube-system}
spec:
  redirectFrontend:
    serviceMatcher: {serviceName: kube-dns, namespace: kube-system}
  redirectBackend:
    localEndpointSelector:
      matchLabels: {app.kubernetes.io/name: nodens}
    toPorts:
    - {name: dns, port: "53", protocol: UDP}
    - {name: dns-tcp, port: "53", protocol: TCP}
