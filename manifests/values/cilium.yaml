# The pod network, with no set-up of the node. Apply examples/cilium-redirect.yaml with it.
network: pod
