# The redirect policy that users of nodens 0.3.0 applied by hand.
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
