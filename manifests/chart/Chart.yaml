apiVersion: v2
name: muster
description: A gang scheduler for GPU clusters
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
