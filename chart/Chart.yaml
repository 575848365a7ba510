apiVersion: v2
name: pod-checkpointer
description: Keeps a self-hosted Kubernetes control plane alive through power cuts and bad rollouts
type: application
version: 0.1.0
appVersion: 0.1.0
