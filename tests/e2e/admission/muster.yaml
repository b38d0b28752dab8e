admission:
  leaseSeconds: 4
  lifecycle:
    quarantineConditions: [GPUUnhealthy]
  jobs:
    kinds:
      - apiVersion: example.org/v1
        kind: Trainer
        plural: trainers
        suspend: spec.paused
        roles:
          - each: spec.groups
            nameFrom: name
            count: [{path: size, rankLabel: example.org/index}]
        succeeded: [{path: spec.done}]
