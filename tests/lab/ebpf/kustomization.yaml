# The lab's CoreDNS, on port 53 and in IPv4 only.
resources: [../coredns.yaml]
patches:
- target: {kind: ConfigMap}
  patch: |
    - op: replace
      path: /data/Corefile
      value: |
        .:53 {
            ready
            kubernetes cluster.local in-addr.arpa ip6.arpa {
               pods insecure
               fallthrough in-addr.arpa ip6.arpa
            }
            forward . /etc/resolv.conf
        }
- target: {kind: Service}
  patch: |
    - {op: remove, path: /spec/ipFamilyPolicy}
    - {op: remove, path: /spec/clusterIPs}
    - {op: replace, path: /spec/ports/0/targetPort, value: 53}
    - {op: replace, path: /spec/ports/1/targetPort, value: 53}
- target: {kind: Deployment}
  patch: |
    - {op: replace, path: /spec/template/spec/containers/0/ports/0/containerPort, value: 53}
    - {op: replace, path: /spec/template/spec/containers/0/ports/1/containerPort, value: 53}
