# Stands in for NodeLocal DNSCache: CoreDNS on the link-local address, on a link of its own that goes with it.
apiVersion: v1
kind: ConfigMap
metadata: {name: node-local-dns, namespace: kube-system}
data:
  Corefile: |
    cluster.local:53 {
        bind 169.254.20.10
        cache 30
        forward . 10.96.0.10
        prometheus :9253
    }
    .:53 {
        bind 169.254.20.10
        cache 30
        hosts {
            192.0.2.9 printer.example
            fallthrough
        }
        forward . /etc/resolv.conf
        prometheus :9253
    }
---
apiVersion: v1
kind: Service
metadata: {name: node-local-dns, namespace: kube-system}
spec:
  clusterIP: None
  selector: {k8s-app: node-local-dns}
  ports: [{name: metrics, port: 9253}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-local-dns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: node-local-dns}}
  template:
    metadata: {labels: {k8s-app: node-local-dns}}
    spec:
      hostNetwork: true
      dnsPolicy: Default
      containers:
      - name: node-cache
        image: localhost/node-cache:test
        resources: {requests: {cpu: 250m}}
        command:
        - sh
        - -c
        - |
          ip link add nodelocaldns type bridge && ip address add "$1/32" dev nodelocaldns
          cp /bin/coredns /node-cache && /node-cache -conf /etc/coredns/Corefile &
          trap 'ip link delete nodelocaldns; exit' TERM
          wait
        args: [-localip, 169.254.20.10]
        securityContext: {capabilities: {add: [NET_ADMIN]}}
        readinessProbe: {exec: {command: [pidof, node-cache]}, periodSeconds: 1}
        volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes: [{name: config, configMap: {name: node-local-dns}}]
