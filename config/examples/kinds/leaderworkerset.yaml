# Two gangs, each of a leader and then two workers, and each in one rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
  labels:
    muster.dev/queue-name: research
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  replicas: 2
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        containers:
          - name: leader
            image: registry.example/server:1
            resources: {limits: {nvidia.com/gpu: 4}}
    workerTemplate:
      spec:
        containers:
          - name: worker
            image: registry.example/server:1
            resources: {limits: {nvidia.com/gpu: 4}}
