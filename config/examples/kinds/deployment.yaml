# Each replica queues on its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedder
  labels:
    muster.dev/queue-name: research
spec:
  replicas: 2
  selector:
    matchLabels: {app: embedder}
  template:
    metadata:
      labels: {app: embedder}
    spec:
      containers:
        - name: server
          image: registry.example/server:1
          resources: {limits: {nvidia.com/gpu: 4}}
