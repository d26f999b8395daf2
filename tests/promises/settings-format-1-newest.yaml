# The settings that were added to format 1 after 0.3.0.
supervise: on
max-rate: 1000
corefile: files/Corefile
cluster-dns: 127.0.0.1:9
redirected-service: kube-system/kube-dns
rollout-id: r1
