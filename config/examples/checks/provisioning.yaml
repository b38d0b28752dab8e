apiVersion: muster.dev/v1alpha1
kind: ProvisioningRequestConfig
metadata:
  name: atomic
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  deadlineSeconds: 900
  retryStrategy: {backoffLimitCount: 3, backoffBaseSeconds: 60}
---
apiVersion: muster.dev/v1alpha1
kind: AdmissionCheck
metadata:
  name: autoscale
spec:
  controllerName: muster.dev/provisioning-request
  parameters: {apiGroup: muster.dev, kind: ProvisioningRequestConfig, name: atomic}
