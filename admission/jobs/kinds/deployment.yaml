apiVersion: apps/v1
kind: Deployment
plural: deployments
gated: {}
roles:
  - template: spec.template
