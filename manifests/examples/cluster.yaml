# A small cluster to try nodens on, with no Kubernetes: scripts/demo serves it.
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  clusterIP: 10.96.1.10
  ports: [{name: http, port: 80}]
---
# A StatefulSet's Service. Its second pod is not ready.
apiVersion: v1
kind: Service
metadata: {name: db, namespace: shop}
spec:
  clusterIP: None
  ports: [{name: sql, port: 5432}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db-x7k2p, namespace: shop, labels: {kubernetes.io/service-name: db}}
addressType: IPv4
ports: [{name: sql, port: 5432}]
endpoints:
- addresses: [10.244.2.10]
  hostname: db-0
  targetRef: {kind: Pod, name: db-0, namespace: shop}
- addresses: [10.244.2.11]
  hostname: db-1
  conditions: {ready: false}
  targetRef: {kind: Pod, name: db-1, namespace: shop}
---
# A Deployment's pod has no hostname, so CoreDNS gives it no name.
apiVersion: v1
kind: Service
metadata: {name: workers, namespace: shop}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: workers-9fj3d, namespace: shop, labels: {kubernetes.io/service-name: workers}}
addressType: IPv4
endpoints:
- addresses: [10.244.4.1]
  targetRef: {kind: Pod, name: worker-5d8f7-abcde, namespace: shop}
---
apiVersion: v1
kind: Service
metadata: {name: store, namespace: shop}
spec: {type: ExternalName, externalName: web.shop.svc.cluster.local}
