# Muster's configuration file, with a description of Kubeflow's TFJob.
admission:
  jobs:
    kinds:
      - apiVersion: kubeflow.org/v1
        kind: TFJob
        plural: tfjobs
        suspend: spec.runPolicy.suspend
        roles:
          - each: spec.tfReplicaSpecs
            count: [{path: replicas, rankLabel: training.kubeflow.org/replica-index}]
        succeeded: [{path: "status.conditions[type=Succeeded].status", values: ["True"]}]
        failed: [{path: "status.conditions[type=Failed].status", values: ["True"]}]
