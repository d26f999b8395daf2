# What `preflight` reads of a k3s cluster, which has no kube-proxy pods, and imports coredns-custom.
---
apiVersion: v1
kind: Node
metadata: {name: one, labels: {kubernetes.io/os: linux}, annotations: {k3s.io/node-args: '["server"]'}}
status: {nodeInfo: {operatingSystem: linux, kernelVersion: 6.8.0-45-generic, architecture: amd64}}
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  clusterIP: 10.96.0.10
  selector: {k8s-app: kube-dns}
  ports: [{name: udp, port: 53, protocol: UDP, targetPort: 53}, {name: tcp, port: 53, targetPort: 53}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        errors
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        hosts /etc/coredns/NodeHosts {
            fallthrough
        }
        import /etc/coredns/custom/*.override
        forward . /etc/resolv.conf
        cache 30
    }
    import /etc/coredns/custom/*.server
  NodeHosts: |
    192.0.2.21 one
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom, namespace: kube-system}
data:
  names.override: "rewrite name api.example api.shop.svc.cluster.local"
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: coredns, namespace: kube-system}}
---
apiVersion: v1
kind: Pod
metadata: {name: coredns-1, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  serviceAccountName: coredns
  dnsPolicy: Default
  containers:
  - name: coredns
    image: none
    args: [-conf, /etc/coredns/Corefile]
    volumeMounts: [{name: config, mountPath: /etc/coredns}, {name: custom, mountPath: /etc/coredns/custom}]
  volumes: [{name: config, configMap: {name: coredns, items: [{key: Corefile, path: Corefile}, {key: NodeHosts, path: NodeHosts}]}}, {name: custom, configMap: {name: coredns-custom, optional: true}}]
