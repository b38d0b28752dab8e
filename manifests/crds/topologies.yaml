# Generated from kube/api by `python -m kube.api.schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.muster.dev
spec:
  group: muster.dev
  scope: Cluster
  names:
    kind: Topology
    plural: topologies
    singular: topology
    shortNames:
    - mtopo
    categories:
    - muster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Widest level
      type: string
      jsonPath: .spec.levels[0].nodeLabel
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        type: object
        description: The node labels that make up a hierarchy such as zone, block,
          rack and host.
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
            - levels
            properties:
              levels:
                type: array
                items:
                  type: object
                  required:
                  - nodeLabel
                  properties:
                    nodeLabel:
                      type: string
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$
                minItems: 1
                maxItems: 16
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - nodeLabel
                description: Widest first.
            x-kubernetes-validations:
            - rule: self.levels.all(l, l.nodeLabel != 'kubernetes.io/hostname') ||
                self.levels[size(self.levels) - 1].nodeLabel == 'kubernetes.io/hostname'
              message: kubernetes.io/hostname can only be the last level
