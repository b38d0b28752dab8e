# Generated from kube/api by `python -m kube.api.schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localusagerecords.muster.dev
spec:
  group: muster.dev
  scope: Namespaced
  names:
    kind: LocalUsageRecord
    plural: localusagerecords
    singular: localusagerecord
    shortNames:
    - mlusage
    categories:
    - muster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Queue
      type: string
      jsonPath: .spec.clusterQueue
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        description: A copy of a UsageRecord in the namespace that it is about, where
          its tenant may read it.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - clusterQueue
            - namespace
            properties:
              clusterQueue:
                type: string
              namespace:
                type: string
              writtenAt:
                type: string
                format: date-time
              days:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: Usage by UTC date and flavor.
              jobs:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: Meters by Workload UID. They change in one write with
                  days, so no second is counted twice.
              endedPods:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: The pods that have been counted in full and ended after
                  settledBefore, with their ends.
              settledBefore:
                type: number
                description: Every pod that ended before this Unix time has been counted.
              podsSince:
                type: number
                description: Before this Unix time, jobs were metered by their admissions,
                  so no pod is counted for it.
              prices:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: By Budget, the prices that have held, oldest first.
              jobUsage:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: Recent usage by Workload UID. It moves to a page when
                  it grows.
              pages:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-map-type: atomic
                description: By number, the date on which each page was filled.
              page:
                type: string
                description: If set, this is the page of that number, and holds only
                  jobUsage.
              shard:
                type: integer
                description: A namespace with many running jobs has several records
                  in a ClusterQueue. Its usage is their sum.
