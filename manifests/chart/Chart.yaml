apiVersion: v2
name: nodens
description: A DNS agent for every Kubernetes node
keywords: [dns, node-local-dns, coredns]
version: 0.3.0
appVersion: 0.3.0
