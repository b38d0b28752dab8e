# Small enough for a laptop.
replicas: 1
extender:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
admission:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
kubeScheduler:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
