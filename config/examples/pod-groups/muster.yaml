# Four pods that start together in one rack, with no queue.
apiVersion: muster.dev/v1alpha1
kind: PodGroup
metadata:
  name: train
spec:
  schedulingPolicy:
    gang: {minCount: 4}
  schedulingConstraints:
    topology:
      - key: topology.muster.dev/rack
  # If a lost member is not replaced in that rack within two minutes, start again wherever the gang fits.
  onMemberLoss: Restart
  replacementTimeoutSeconds: 120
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
        muster.dev/pod-group: train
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
