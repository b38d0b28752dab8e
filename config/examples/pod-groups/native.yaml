# Kubernetes' own PodGroup: 1.36 with the gates GenericWorkload and TopologyAwareWorkloadScheduling.
# From 1.37 the apiVersion is scheduling.k8s.io/v1beta1.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: train
spec:
  schedulingPolicy:
    gang: {minCount: 4}
  schedulingConstraints:
    topology:
      - key: topology.muster.dev/rack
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
    spec:
      schedulerName: muster
      schedulingGroup:
        podGroupName: train
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: {cpu: "4"}
            limits: {nvidia.com/gpu: "8"}
