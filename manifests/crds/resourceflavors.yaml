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
                  maxLength: 63
                  pattern: ^([A-Za-z0-9]([-\w.]*[A-Za-z0-9])?)?$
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
              largeJobPool:
                type: object
                description: Nodes of the flavor that are kept for large gangs.
                required:
                - nodeLabel
                - minAccelerators
                properties:
                  nodeLabel:
                    type: string
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$
                    description: The pool is the nodes that carry this label, with
                      any value.
                  minAccelerators:
                    type: integer
                    minimum: 1
                    maximum: 2147483647
                    description: A gang of at least this many is large.
                  waitLimitSeconds:
                    type: integer
                    minimum: 0
                    maximum: 2147483647
                    description: A smaller job that has waited this long may use the
                      pool too.
                    default: 3600
            x-kubernetes-validations:
            - rule: '!has(self.topologyName) || has(self.nodeLabels) && size(self.nodeLabels)
                > 0'
              message: topologyName needs at least one of nodeLabels
            - rule: '!has(self.nodeTaints) || self.nodeTaints.all(t, t.effect in [''NoSchedule'',
                ''PreferNoSchedule'', ''NoExecute''])'
              message: the effect of each of nodeTaints must be NoSchedule, PreferNoSchedule
                or NoExecute
            - rule: '!has(self.tolerations) || self.tolerations.all(t, has(t.operator)
                && t.operator == ''Exists'' ? !has(t.value) || t.value == '''' : has(t.key)
                && t.key != '''' && (!has(t.operator) || t.operator in ['''', ''Equal'']))'
              message: each of tolerations needs the operator Equal and a key, or
                Exists and no value
            - rule: '!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName
                == oldSelf.topologyName'
              message: topologyName is immutable
