# Under Parallel the replicas are one gang. Under OrderedReady each queues on its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
  labels:
    muster.dev/queue-name: research
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  replicas: 3
  podManagementPolicy: Parallel
  serviceName: shards
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels: {app: shards}
    spec:
      containers:
        - name: server
          image: registry.example/server:1
          resources: {limits: {nvidia.com/gpu: 4}}
