# The chart values that 0.2.0 did not have.
checkSettings: false
teardownNodes: [node-a]
removeNodeLocalDNS: true
