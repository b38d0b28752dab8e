# A queue with quota for the devices of one DeviceClass, and a gang that claims four of them for each pod.
apiVersion: muster.dev/v1alpha1
kind: ResourceFlavor
metadata: {name: dra}
---
apiVersion: muster.dev/v1alpha1
kind: ClusterQueue
metadata: {name: dra}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [gpu.nvidia.com.deviceclass.resource.k8s.io/devices]
      flavors:
        - name: dra
          resources:
            - {name: gpu.nvidia.com.deviceclass.resource.k8s.io/devices, nominalQuota: 12}
---
apiVersion: muster.dev/v1alpha1
kind: LocalQueue
metadata: {name: dra}
spec: {clusterQueue: dra}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels: {muster.dev/queue-name: dra}
  annotations: {muster.dev/required-topology: topology.muster.dev/rack}
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: four-gpus}
      containers:
        - name: trainer
          image: busybox:1.37
          command: [sleep, "600"]
          resources:
            claims: [{name: gpus}]
