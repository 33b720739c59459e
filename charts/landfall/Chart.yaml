apiVersion: v2
name: landfall
description: Places workloads on the nodes of many Kubernetes clusters by geography, and synchronizes RBAC across them
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy is stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [multicluster, edge, scheduling, rbac]
