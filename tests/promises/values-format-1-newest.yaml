# The chart values that were added to format 1 after 0.3.0.
metrics: {address: 127.0.0.1}
corefile: {follow: true, file: Corefile, configMaps: [{name: dns, folder: own, items: [{key: a, path: b}]}]}
redirect: false
acceptPolicyHarm: true
clusterDns: {portNames: {udp: a, tcp: b}}
