# `from`, and the other spellings that format 1 takes.
from: [../conformance/cluster.yaml]
resolvConf: files/resolv.conf
POD_NAMES: Off
pod_records: yes
Fallthrough: false
cacheSize: 8 MB
Routes:
  .: {Protocol: TCP, maxTtl: 1M}
hosts:
