# A PodGroup of the coscheduling plugin. Only the annotation and schedulerName are Muster's.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  minMember: 4
  scheduleTimeoutSeconds: 120
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: train
    spec:
      schedulerName: muster
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: {cpu: "4"}
            limits: {nvidia.com/gpu: "8"}
