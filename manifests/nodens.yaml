# Rendered from manifests/chart by scripts/manifests. Change the chart, not this file.
---
# Source: nodens/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodens
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
  annotations:
    helm.sh/resource-policy: keep
---
# Source: nodens/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodens
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
  annotations: {helm.sh/resource-policy: keep}
data:
  nodens.yaml: |
    corefile: /etc/cluster-dns/Corefile
    kube-dns-config: /etc/kube-dns
    rollout-id: rfa831716ac

---
# Source: nodens/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodens
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
  annotations: {helm.sh/resource-policy: keep}
rules:
- apiGroups: [""]
  resources: [services, namespaces]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
---
# Source: nodens/templates/viewer.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodens-viewer
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings], resourceNames: [nodens], verbs: [get]}

---
# Source: nodens/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodens
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
  annotations: {helm.sh/resource-policy: keep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodens}
subjects:
- {kind: ServiceAccount, name: nodens, namespace: kube-system}

---
# Source: nodens/templates/viewer.yaml
# All that `nodens status` and `nodens history` need. The chart binds these two roles to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodens-viewer
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [pods/log, pods/proxy], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: ["nodens","coredns","coredns-custom"], verbs: [get]}
---
# Source: nodens/templates/cluster-dns.yaml
# A second way to the cluster's DNS pods, which is never intercepted. The agent asks port 53; while
# it is away, the kernel sends its queries to port 5300.
apiVersion: v1
kind: Service
metadata:
  name: nodens-cluster-dns
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
  annotations: {helm.sh/resource-policy: keep}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    k8s-app: kube-dns
  ports:
  - {name: dns, port: 53, protocol: UDP, targetPort: "dns"}
  - {name: dns-tcp, port: 53, protocol: TCP, targetPort: "dns-tcp"}
  - {name: fail-open, port: 5300, protocol: UDP, targetPort: "dns"}
  - {name: fail-open-tcp, port: 5300, protocol: TCP, targetPort: "dns-tcp"}

---
# Source: nodens/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodens
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
  annotations: {helm.sh/resource-policy: keep}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodens
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: "10%", maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodens
        app.kubernetes.io/version: 0.4.0
      annotations:
        kubectl.kubernetes.io/default-container: nodens
        prometheus.io/scrape: "true"
        prometheus.io/port: "9253"
    spec:
      serviceAccountName: nodens
      priorityClassName: "system-node-critical"
      hostNetwork: true
      # The node's resolvers are the upstreams.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      tolerations:
      - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: nodens
        image: "nodens:0.4.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            add:
            - NET_ADMIN
            - NET_BIND_SERVICE
            - SETUID
            - SETGID
            - KILL
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsUser: 0
        resources:
          requests:
            cpu: 100m
            memory: 48Mi
        args:
        - serve
        - --config
        - /etc/nodens/nodens.yaml
        - --cluster-domain
        - cluster.local
        - --cluster-dns-service
        - kube-system/nodens-cluster-dns
        - --admin
        - '[$(POD_IP)]:9253'
        - --metrics-prefix
        - nodens
        - --node-setup
        - --list-spread
        - 10s
        - --rollout-id=rfa831716ac
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: NODE_ZONE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}}
        # There are no ports: on the host's network they would keep a surge pod Pending.
        readinessProbe:
          # Not HTTP: the old pod shares the port, and could answer for a broken new one.
          exec: {command: [nodens, probe, ready]}
          periodSeconds: 5
          timeoutSeconds: 3
        # For a pod that is frozen as a whole. It would not hear SIGTERM either.
        livenessProbe:
          exec: {command: [nodens, probe, live]}
          periodSeconds: 5
          timeoutSeconds: 3
          terminationGracePeriodSeconds: 1
        volumeMounts:
        - {name: run, mountPath: /run/nodens}
        - {name: settings, mountPath: /etc/nodens, readOnly: true}
        - {name: nodens-corefile-0, mountPath: "/etc/cluster-dns", readOnly: true}
        - {name: nodens-corefile-1, mountPath: "/etc/cluster-dns/custom", readOnly: true}
      volumes:
      - {name: settings, configMap: {name: nodens}}
      - name: nodens-corefile-0
        projected:
          sources:
          - configMap:
              name: coredns
              optional: true
      - name: nodens-corefile-1
        projected:
          sources:
          - configMap:
              name: coredns-custom
              optional: true
      - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}

---
# Source: nodens/templates/flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodens-full-lists
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
spec:
  # Before kube-system-service-accounts (900), which leads to the scheduler's level, workload-high.
  matchingPrecedence: 849
  priorityLevelConfiguration: {name: nodens}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: nodens, namespace: kube-system}
    resourceRules:
    - {apiGroups: ["*"], resources: [services, endpointslices], verbs: [list], clusterScope: true}
---
# Source: nodens/templates/flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodens
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
spec:
  # Before kube-system-service-accounts (900), which leads to the scheduler's level, workload-high.
  matchingPrecedence: 850
  priorityLevelConfiguration: {name: nodens}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: nodens, namespace: kube-system}
    resourceRules:
    - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], clusterScope: true, namespaces: ["*"]}

---
# Source: nodens/templates/flow-schema.yaml
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: nodens
  labels:
    app.kubernetes.io/name: nodens
    app.kubernetes.io/version: 0.4.0
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    # Never take seats that other levels have lent: the scheduler's level lends half of its own.
    borrowingLimitPercent: 0
    # When a queue is full they get 429, and back off.
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 2, queueLengthLimit: 500}
