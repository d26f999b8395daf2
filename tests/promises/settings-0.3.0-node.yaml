node-setup: on
remove-nodelocaldns: on
