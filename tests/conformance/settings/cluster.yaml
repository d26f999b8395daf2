# The cluster for cases.yaml in this folder. The agent is on the node `here`, in the zone `east`.
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: Sales}}
---
apiVersion: v1
kind: Namespace
metadata: {name: blog, labels: {team: press}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop, labels: {tier: front}}
spec: {clusterIP: 10.96.2.10, ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  namespace: shop
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.0.1"], targetRef: {kind: Pod, name: web-a}, nodeName: here, zone: east}
- {addresses: ["10.244.0.2"], targetRef: {kind: Pod, name: web-b}, conditions: {ready: false}}
---
apiVersion: v1
kind: Service
metadata: {name: idle, namespace: shop}
spec: {clusterIP: 10.96.2.11, ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: idle-1
  namespace: shop
  labels: {kubernetes.io/service-name: idle}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.0.3"], conditions: {ready: false}}
---
apiVersion: v1
kind: Service
metadata: {name: out, namespace: shop}
spec: {type: ExternalName, externalName: www.example.test}
---
apiVersion: v1
kind: Service
metadata: {name: news, namespace: blog, labels: {tier: front}}
spec: {clusterIP: 10.96.2.12, ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: news-1
  namespace: blog
  labels: {kubernetes.io/service-name: news}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.1.1"]}
- {addresses: ["10.244.0.77"], targetRef: {kind: Pod, name: forged, namespace: shop}}
---
apiVersion: v1
kind: Service
metadata: {name: lb, namespace: shop}
spec: {type: LoadBalancer, clusterIP: 10.96.2.13, externalIPs: [198.51.100.1], ports: [{name: http, port: 80}]}
status: {loadBalancer: {ingress: [{ip: 198.51.100.2}, {ip: "2001:db8::2"}]}}
---
apiVersion: v1
kind: Service
metadata: {name: elb, namespace: shop}
spec: {type: LoadBalancer, clusterIP: 10.96.2.14, ports: [{name: http, port: 80}]}
status: {loadBalancer: {ingress: [{hostname: www.example.test}]}}
---
apiVersion: v1
kind: Service
metadata: {name: db, namespace: shop}
spec: {clusterIP: None, trafficDistribution: PreferClose}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: db-1
  namespace: shop
  labels: {kubernetes.io/service-name: db}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.2.1"], hostname: db-0, zone: east, nodeName: here}
- {addresses: ["10.244.2.2"], hostname: db-1, zone: east, nodeName: near}
- {addresses: ["10.244.2.3"], hostname: db-2, zone: West}
- {addresses: ["10.244.2.4"], hostname: db-3, zone: dc.example.com}
- {addresses: ["10.244.2.5"], hostname: db-4, zone: north, conditions: {ready: false}}
- {addresses: ["10.244.2.6"], hostname: db-5}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: db-2
  namespace: shop
  labels: {kubernetes.io/service-name: db}
addressType: IPv6
ports: [{name: admin, port: 7001}]
endpoints:
- {addresses: ["fd00:244::3"], hostname: db-2, zone: West}
---
apiVersion: v1
kind: Service
metadata: {name: cache, namespace: shop}
spec: {clusterIP: None, trafficDistribution: PreferSameNode}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: cache-1
  namespace: shop
  labels: {kubernetes.io/service-name: cache}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.3.1"], zone: east, nodeName: here}
- {addresses: ["10.244.3.2"], zone: east, nodeName: near}
- {addresses: ["10.244.3.3"], zone: West}
---
apiVersion: v1
kind: Service
metadata: {name: queue, namespace: shop, annotations: {nodens/traffic-distribution: PreferSameNode}}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: queue-1
  namespace: shop
  labels: {kubernetes.io/service-name: queue}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.4.1"], zone: east, nodeName: here, conditions: {ready: false}}
- {addresses: ["10.244.4.2"], zone: east, nodeName: near}
- {addresses: ["10.244.4.3"], zone: West}
---
apiVersion: v1
kind: Service
metadata: {name: far, namespace: shop}
spec: {clusterIP: None, trafficDistribution: PreferSameZone}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: far-1
  namespace: shop
  labels: {kubernetes.io/service-name: far}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.5.1"], zone: West}
- {addresses: ["10.244.5.2"], zone: north}
---
apiVersion: v1
kind: Service
metadata: {name: plain, namespace: shop}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: plain-1
  namespace: shop
  labels: {kubernetes.io/service-name: plain}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.244.6.1"], zone: east}
- {addresses: ["10.244.6.2"], zone: West}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: web, namespace: shop}
spec: {type: ClusterSetIP, ips: [10.42.0.1, "fd00:42::1"], ports: [{name: https, protocol: TCP, port: 443}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-import
  namespace: shop
  labels: {multicluster.kubernetes.io/service-name: web, multicluster.kubernetes.io/source-cluster: one}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.1.9.1"], hostname: web-0}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: pets, namespace: shop}
spec: {type: Headless, ports: [{name: peer, port: 7000}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: pets-one
  namespace: shop
  labels: {multicluster.kubernetes.io/service-name: pets, multicluster.kubernetes.io/source-cluster: one}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.1.0.1"], hostname: pet-0}
- {addresses: ["10.1.0.2"]}
- {addresses: ["10.1.0.3"], hostname: pet-3, conditions: {ready: false}}
---
apiVersion: v1
kind: Service
metadata: {name: derived, namespace: shop}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: pets-two
  namespace: shop
  labels: {multicluster.kubernetes.io/service-name: pets, multicluster.kubernetes.io/source-cluster: two, kubernetes.io/service-name: derived}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: ["10.2.0.1"], hostname: pet-0}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: none, namespace: shop}
spec: {type: Headless, ports: []}
---
# It claims the address of db-0.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: thief, namespace: blog}
spec: {type: ClusterSetIP, ips: [10.244.2.1], ports: []}
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata: {name: remote, namespace: shop}
spec: {type: Headless, ports: [{name: peer, port: 7000}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: remote-three
  namespace: shop
  labels: {multicluster.kubernetes.io/service-name: remote, multicluster.kubernetes.io/source-cluster: three.us-east1}
addressType: IPv4
ports: [{name: peer, port: 7000}]
endpoints:
- {addresses: [10.3.0.1], hostname: far-0, targetRef: {kind: Pod, namespace: shop, name: far-0}}
