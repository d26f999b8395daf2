# The cluster that cases.yaml asks about. A slice has its Service's labels, as the controller would give it.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- {apiVersion: v1, kind: Namespace, metadata: {name: blog, labels: {dns: public}}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}}
- {apiVersion: v1, kind: Pod, metadata: {name: lone, namespace: shop}, spec: {containers: [{name: main, image: none}]}}
- apiVersion: v1
  kind: Service
  metadata: {name: web, namespace: shop, labels: {tier: front}}
  spec: {clusterIP: 10.96.1.10, externalIPs: [203.0.113.10], ports: [{name: http, port: 80}]}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: web-1, namespace: shop, labels: {kubernetes.io/service-name: web, tier: front}}
  addressType: IPv4
  ports: [{name: http, port: 80}]
  endpoints: [{addresses: [10.244.1.10], conditions: {ready: true}}]
- apiVersion: v1
  kind: Service
  metadata: {name: dual, namespace: shop}
  spec: {ipFamilyPolicy: RequireDualStack, clusterIPs: [10.96.1.11, "fd00:10:96::b"], clusterIP: 10.96.1.11, ports: [{port: 443}]}
- apiVersion: v1
  kind: Service
  metadata: {name: db, namespace: shop, labels: {tier: back}}
  spec: {clusterIP: None, ports: [{name: sql, port: 5432}]}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: db-1, namespace: shop, labels: {kubernetes.io/service-name: db, tier: back}}
  addressType: IPv4
  ports: [{name: sql, port: 5432}]
  endpoints:
  - {addresses: [10.244.2.10], hostname: db-0, conditions: {ready: true}}
  - {addresses: [10.244.2.11], hostname: db-1, conditions: {ready: true}}
- {apiVersion: v1, kind: Service, metadata: {name: billing, namespace: shop}, spec: {type: ExternalName, externalName: pay.vendor.test}}
- {apiVersion: v1, kind: Service, metadata: {name: gateway, namespace: shop}, spec: {type: LoadBalancer, clusterIP: 10.96.1.12, ports: [{port: 443}]}}
- {apiVersion: v1, kind: Service, metadata: {name: posts, namespace: blog}, spec: {clusterIP: 10.96.2.10, ports: [{port: 80}]}}
