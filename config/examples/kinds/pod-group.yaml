# Three pods that queue as one gang, once all of them exist.
apiVersion: v1
kind: Pod
metadata:
  name: solve-driver
  labels:
    muster.dev/queue-name: research
    muster.dev/pod-group-name: solve
  annotations:
    muster.dev/pod-group-total-count: "3"
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: registry.example/trainer:1
      resources: {requests: {cpu: 1}}
---
apiVersion: v1
kind: Pod
metadata:
  name: solve-0
  labels:
    muster.dev/queue-name: research
    muster.dev/pod-group-name: solve
    muster.dev/pod-group-pod-index: "0"
  annotations:
    muster.dev/pod-group-total-count: "3"
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: registry.example/trainer:1
      resources: {limits: {nvidia.com/gpu: 4}}
---
apiVersion: v1
kind: Pod
metadata:
  name: solve-1
  labels:
    muster.dev/queue-name: research
    muster.dev/pod-group-name: solve
    muster.dev/pod-group-pod-index: "1"
  annotations:
    muster.dev/pod-group-total-count: "3"
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: registry.example/trainer:1
      resources: {limits: {nvidia.com/gpu: 4}}
