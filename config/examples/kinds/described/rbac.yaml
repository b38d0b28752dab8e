# What the sidecar needs for a kind that it suspends.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-tfjobs
rules:
  - apiGroups: [kubeflow.org]
    resources: [tfjobs]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-tfjobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-tfjobs}
subjects: [{kind: ServiceAccount, name: muster, namespace: muster-system}]
