# What `preflight` reads of a kubespray cluster: IPVS, and NodeLocal DNSCache on an address of its own.
---
apiVersion: v1
kind: Node
metadata: {name: one, labels: {kubernetes.io/os: linux}}
status: {nodeInfo: {operatingSystem: linux, kernelVersion: 6.8.0-45-generic, architecture: amd64}}
---
apiVersion: v1
kind: Service
metadata: {name: coredns, namespace: kube-system, labels: {k8s-app: kube-dns}}
spec:
  clusterIP: 10.96.0.3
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
        forward . /etc/resolv.conf
        cache 30
    }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubelet-config, namespace: kube-system}
data:
  kubelet: |
    clusterDomain: cluster.local
    clusterDNS: [169.254.25.10]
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
    mode: ipvs
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: calico-node, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: calico-node}}
  template:
    metadata: {labels: {k8s-app: calico-node}}
    spec:
      hostNetwork: true
      containers:
      - {name: main, image: none}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodelocaldns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: nodelocaldns}}
  template:
    metadata: {labels: {k8s-app: nodelocaldns}}
    spec:
      hostNetwork: true
      volumes: [{name: config, configMap: {name: nodelocaldns}}]
      containers:
      - {name: main, image: none, args: [-localip, 169.254.25.10, -conf, /etc/coredns/Corefile, -upstreamsvc, coredns]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nodelocaldns, namespace: kube-system}
data:
  Corefile: |
    cluster.local:53 {
        cache 30
        bind 169.254.25.10
        forward . 10.96.0.3
        prometheus :9253
    }
    in-addr.arpa:53 {
        cache 30
        bind 169.254.25.10
        forward . 10.96.0.3
        prometheus :9253
    }
    .:53 {
        cache 30
        bind 169.254.25.10
        forward . /etc/resolv.conf
        prometheus :9253
    }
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
