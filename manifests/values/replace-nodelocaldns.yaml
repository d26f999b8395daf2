# In place of a running NodeLocal DNSCache: its addresses, CoreDNS's SRV targets and PTRs, and its
# metric names. Under IPVS, where it has only the link-local address, set takeClusterIP to false.
takeClusterIP: true
settings:
  pod-names: alias
metrics:
  prefix: coredns
