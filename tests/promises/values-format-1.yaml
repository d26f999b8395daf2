# Every chart value of format 1.
global: {}
namespace: mark01
image: {repository: mark02, tag: mark03, pullPolicy: Never}
imagePullSecrets: [{name: mark04}]
network: host
listen: [169.254.25.10]
takeClusterIP: true
conntrack: true
clusterDomain: mark05.example
clusterDns:
  service: mark06
  selector: {app: mark07}
  targetPorts: {udp: 1053, tcp: mark08}
apiServer: https://mark09.example:6443
watch: services
listSpread: 7s
flowSchema: {enabled: true, shares: 17}
watchPods: true
settings:
  upstream: 127.0.0.2
  cacheSize: 16Mi
  hosts-file: hosts
  routes: {corp.example: [127.0.0.4]}
files:
  hosts: 192.0.2.7 files.example
kubeDnsConfigMap: mark10
extraArgs: [--workers, "2"]
metrics:
  port: 9999
  prefix: mark11
  annotations: true
  podMonitor: {enabled: true, labels: {release: mark12}, interval: 45s}
  alerts: {enabled: true, labels: {release: mark13}, guide: "https://mark14.example/guide"}
  dashboard: {enabled: true, labels: {folder: mark15}}
resources: {limits: {memory: 99Mi}}
priorityClassName: mark16
tolerations: [{key: mark17, operator: Exists}]
nodeSelector: {pool: mark18}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: mark19, operator: Exists}]}]
podLabels: {team: mark20}
podAnnotations: {team: dns}
rollout: {maxSurge: 3, minReadySeconds: 11}
teardown: false
