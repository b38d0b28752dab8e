# Four pods that start together, in one rack, and may run for two hours.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    muster.dev/queue-name: training
    muster.dev/max-exec-time-seconds: "7200"
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: {cpu: 32, memory: 64Gi}
            limits: {nvidia.com/gpu: 8}
