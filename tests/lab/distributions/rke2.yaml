# What `preflight` reads of an RKE2 cluster. Its kube-proxy is a static pod.
---
apiVersion: v1
kind: Node
metadata: {name: one, labels: {kubernetes.io/os: linux}}
status: {nodeInfo: {operatingSystem: linux, kernelVersion: 6.8.0-45-generic, architecture: amd64}}
---
apiVersion: v1
kind: Service
metadata: {name: rke2-coredns-rke2-coredns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  clusterIP: 10.96.0.10
  selector: {k8s-app: kube-dns}
  ports: [{name: udp, port: 53, protocol: UDP, targetPort: udp-53}, {name: tcp, port: 53, targetPort: tcp-53}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: rke2-coredns-rke2-coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        errors
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
        cache 30
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: rke2-canal, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: rke2-canal}}
  template:
    metadata: {labels: {k8s-app: rke2-canal}}
    spec:
      hostNetwork: true
      containers:
      - {name: main, image: none}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: kube-system}
---
apiVersion: v1
kind: Pod
metadata: {name: kube-proxy-one, namespace: kube-system, labels: {component: kube-proxy}}
spec:
  containers: [{name: main, image: none, command: [kube-proxy], args: [--proxy-mode=nftables]}]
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
    volumeMounts: [{name: config, mountPath: /etc/coredns}]
  volumes: [{name: config, configMap: {name: rke2-coredns-rke2-coredns, items: [{key: Corefile, path: Corefile}]}}]
