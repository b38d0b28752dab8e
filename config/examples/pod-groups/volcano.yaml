# A PodGroup of Volcano. Only the annotation and schedulerName are Muster's; Volcano's queues play no part.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: train
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  minMember: 4
  minTaskMember: {worker: 4}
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
      annotations:
        scheduling.k8s.io/group-name: train
        volcano.sh/task-spec: worker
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
