# RKE2's names for its DNS, for `helm template`. `helm install` finds them by itself.
clusterDns:
  service: rke2-coredns-rke2-coredns
  targetPorts: {udp: udp-53, tcp: tcp-53}
  portNames: {udp: udp-53, tcp: tcp-53}
