# Generated from kube/api by `python -m kube.api.schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodequarantines.muster.dev
spec:
  group: muster.dev
  scope: Cluster
  names:
    kind: NodeQuarantine
    plural: nodequarantines
    singular: nodequarantine
    shortNames:
    - mnq
    categories:
    - muster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Reason
      type: string
      jsonPath: .spec.reason
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        description: Keeps queued jobs off the node of the same name until it is deleted,
          as `muster release` does.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              reason:
                type: string
