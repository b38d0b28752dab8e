apiVersion: ray.io/v1
kind: RayCluster
plural: rayclusters
roles:
  - name: head
    at: spec.headGroupSpec
    addedContainers:
      - when: [{path: $.spec.enableInTreeAutoscaling}]
        resourcesFrom: $.spec.autoscalerOptions.resources
        requests: {cpu: 500m, memory: 512Mi}
    podLabels: {ray.io/node-type: head, ray.io/group: headgroup}
  - each: spec.workerGroupSpecs
    nameFrom: groupName
    when: [{path: suspend, values: [null, false]}]
    count:
      - {path: replicas, default: 0, atLeast: minReplicas, atMost: maxReplicas, rankLabel: ray.io/worker-group-replica-index}
      - {path: numOfHosts, rankLabel: ray.io/replica-host-index}
    podLabels: {ray.io/node-type: worker, ray.io/group: "{role}"}
