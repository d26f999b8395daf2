# The objects by which the chart and `preflight` recognise the plugin. hooks.sh adds those that depend on the mode.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ciliumlocalredirectpolicies.cilium.io}
spec:
  group: cilium.io
  scope: Namespaced
  names: {kind: CiliumLocalRedirectPolicy, plural: ciliumlocalredirectpolicies}
  versions:
  - name: v2
    served: true
    storage: true
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: cilium}}
  template:
    metadata: {labels: {k8s-app: cilium}}
    spec:
      # No node has this label, so no pod runs.
      nodeSelector: {stand-in: none}
      hostNetwork: true
      containers: [{name: main, image: none}]
