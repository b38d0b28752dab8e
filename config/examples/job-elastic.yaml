# Starts with as few as four pods, grows to eight inside its rack, and gives pods back before it is evicted.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels:
    muster.dev/queue-name: training
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
    muster.dev/job-min-parallelism: "4"
    muster.dev/elastic-job: "true"
spec:
  completionMode: Indexed
  parallelism: 8
  completions: 32
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trial
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            requests: {cpu: 8, memory: 32Gi}
            limits: {nvidia.com/gpu: 2}
