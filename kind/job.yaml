# Sixteen GPUs in one rack, with so little CPU and memory that a laptop can run it.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
  namespace: default
  labels:
    muster.dev/queue-name: research
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        muster.dev/sandbox-runtime: "1"
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: busybox:1.37
          command: [sleep, "5"]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {nvidia.com/gpu: 4}
