# A master and two workers in one rack.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resnet
  labels:
    muster.dev/queue-name: research
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1
              resources: {limits: {nvidia.com/gpu: 4}}
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: pytorch
              image: registry.example/trainer:1
              resources: {limits: {nvidia.com/gpu: 4}}
