apiVersion: muster.dev/v1alpha1
kind: DataAccessPolicy
metadata:
  name: standard
spec:
  recheckSeconds: 120
---
apiVersion: muster.dev/v1alpha1
kind: AdmissionCheck
metadata:
  name: data-access
spec:
  controllerName: muster.dev/data-access
  parameters: {apiGroup: muster.dev, kind: DataAccessPolicy, name: standard}
  stage: BeforeQuota
---
# In the tenant's namespace: the ServiceAccount "trainer" may use one volume and one data set.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: training-data
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], resourceNames: [corpus], verbs: [use]}
  - {apiGroups: [muster.dev], resources: [datasets], resourceNames: [scans-2030], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: training-data
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: training-data}
subjects: [{kind: ServiceAccount, name: trainer}]
