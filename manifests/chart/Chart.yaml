apiVersion: v2
name: nodens
description: A DNS agent for every Kubernetes node
keywords: [dns, node-local-dns, coredns]
version: 0.4.0
appVersion: 0.4.0
