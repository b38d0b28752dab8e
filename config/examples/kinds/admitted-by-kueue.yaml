# With Kueue installed, Kueue admits this Job and Muster only places its pods, as the PodGroup says.
apiVersion: muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: shared
spec:
  schedulingPolicy:
    gang: {minCount: 3}
  schedulingConstraints:
    topology: [{key: topology.muster.dev/rack}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: shared
  labels:
    kueue.x-k8s.io/queue-name: research
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        muster.dev/pod-group: shared
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example/trainer:1
          resources: {limits: {nvidia.com/gpu: 4}}
