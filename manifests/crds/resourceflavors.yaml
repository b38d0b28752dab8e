# Generated from kube/api by `python -m kube.api.schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceflavors.muster.dev
spec:
  group: muster.dev
  scope: Cluster
  names:
    kind: ResourceFlavor
    plural: resourceflavors
    singular: resourceflavor
    shortNames:
    - mflavor
    categories:
    - muster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Node labels
      type: string
      jsonPath: .spec.nodeLabels
      priority: 0
    - name: Topology
      type: string
      jsonPath: .spec.topologyName
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        description: A kind of node, such as one GPU model in one region, for which
          queues hold quota.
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
              nodeLabels:
                type: object
                additionalProperties:
                  type: string
                maxProperties: 8
                description: Labels that the flavor's nodes carry. They are added
                  to the node selector of admitted pods.
              nodeTaints:
                type: array
                items:
                  type: object
                  required:
                  - key
                  - effect
                  properties:
                    key:
                      type: string
                    effect:
                      type: string
                    value:
                      type: string
                maxItems: 8
                description: Taints that a job must tolerate to get this flavor.
              tolerations:
                type: array
                items:
                  type: object
                  properties:
                    key:
                      type: string
                    operator:
                      type: string
                      description: Exists, or Equal, which is also what the empty
                        string means.
                    value:
                      type: string
                    effect:
                      type: string
                    tolerationSeconds:
                      type: integer
                maxItems: 8
                description: Added to admitted pods.
              topologyName:
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                description: The Topology whose levels these nodes have.
            x-kubernetes-validations:
            - rule: '!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName
                == oldSelf.topologyName'
              message: topologyName is immutable
