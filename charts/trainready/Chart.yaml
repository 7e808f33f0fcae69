apiVersion: v2
name: trainready
description: Proves that a Kubernetes GPU cluster is fit to train, and keeps jobs off what is not
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [gpu, nccl, rdma, health-check]
