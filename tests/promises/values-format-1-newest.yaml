# The chart values that 0.4.0 added to format 1.
metrics: {address: 127.0.0.1}
corefile: {follow: true, file: Corefile, configMaps: [{name: dns, folder: own, items: [{key: a, path: b}]}]}
redirect: false
acceptPolicyHarm: true
clusterDns: {portNames: {udp: a, tcp: b}}
closeClusterDns: true
nodeNetworks: [10.0.0.0/16]
