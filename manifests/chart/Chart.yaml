apiVersion: v2
name: nodens
description: A DNS agent for every Kubernetes node
version: 0.1.0
appVersion: 0.1.0
