# What tells `preflight` of the lab's kube-proxy, which runs outside any pod.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      # No node has this label, so no pod runs.
      nodeSelector: {stand-in: none}
      hostNetwork: true
      containers: [{name: main, image: none, args: [--config=/var/lib/kube-proxy/config.conf]}]
