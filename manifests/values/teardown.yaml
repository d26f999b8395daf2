# Replaces each agent with a pod that removes its node's addresses and rules.
teardown: true
