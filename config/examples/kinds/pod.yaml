# One pod. If it is evicted, it is deleted.
apiVersion: v1
kind: Pod
metadata:
  name: probe
  labels:
    muster.dev/queue-name: research
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: registry.example/trainer:1
      resources: {limits: {nvidia.com/gpu: 4}}
