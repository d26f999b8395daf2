# The default: the kubelet's clusterDNS points at 169.254.20.10, or fd00:169:254:20::10.
network: host
takeClusterIP: false
