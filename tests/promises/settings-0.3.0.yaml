node-setup: on
remove-nodelocaldns: on
max-udp-size: 4096
rotate: off
