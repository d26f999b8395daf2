# The pod network, with no set-up of the node. The chart adds Cilium's Local Redirect Policy.
network: pod
