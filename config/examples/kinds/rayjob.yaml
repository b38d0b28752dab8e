# A head, three workers and, once they are ready, the pod that submits the job.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels:
    muster.dev/queue-name: research
  annotations:
    muster.dev/required-topology: topology.muster.dev/rack
spec:
  entrypoint: python tune.py
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers:
            - name: ray-head
              image: registry.example/ray:2
              resources: {requests: {cpu: 1}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 3
        minReplicas: 3
        maxReplicas: 3
        template:
          spec:
            containers:
              - name: ray-worker
                image: registry.example/ray:2
                resources: {limits: {nvidia.com/gpu: 4}}
