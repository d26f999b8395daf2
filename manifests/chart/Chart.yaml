apiVersion: v2
name: nodens
description: A DNS agent for every Kubernetes node
version: 0.2.0
appVersion: 0.2.0
