# What `preflight` reads of a kubeadm cluster, with another domain and a stub domain.
---
apiVersion: v1
kind: Node
metadata: {name: one, labels: {kubernetes.io/os: linux}}
status: {nodeInfo: {operatingSystem: linux, kernelVersion: 6.8.0-45-generic, architecture: amd64}}
---
apiVersion: v1
kind: Node
metadata: {name: two, labels: {kubernetes.io/os: linux}}
status: {nodeInfo: {operatingSystem: linux, kernelVersion: 6.8.0-45-generic, architecture: arm64}}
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
        kubernetes k8s.example in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        forward . /etc/resolv.conf
        cache 30
    }
    corp.example:53 {
        forward . 127.0.0.53
    }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubelet-config, namespace: kube-system}
data:
  kubelet: |
    clusterDomain: k8s.example
    clusterDNS: [10.96.0.10]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      hostNetwork: true
      containers:
      - {name: main, image: none, command: [kube-proxy, --config=/var/lib/kube-proxy/config.conf]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-proxy, namespace: kube-system}
data:
  config.conf: |
    kind: KubeProxyConfiguration
    mode: ""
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
  volumes: [{name: config, configMap: {name: coredns, items: [{key: Corefile, path: Corefile}]}}]
