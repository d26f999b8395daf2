# No change to the kubelet: the agent also takes the kube-dns cluster IP. Not under IPVS.
takeClusterIP: true
