# Needs: kubectl -n muster-system create secret generic approvals --from-literal=token=...
apiVersion: muster.dev/v1alpha1
kind: HTTPCheck
metadata:
  name: approvals
spec:
  url: https://approvals.platform.svc/check
  tokenSecret: {name: approvals}
---
apiVersion: muster.dev/v1alpha1
kind: AdmissionCheck
metadata:
  name: approvals
spec:
  controllerName: muster.dev/http
  parameters: {apiGroup: muster.dev, kind: HTTPCheck, name: approvals}
  owner: the platform team
  stage: BeforeQuota
  timeoutSeconds: 86400
