apiVersion: muster.dev/v1alpha1
kind: ImagePolicy
metadata:
  name: production
spec:
  allowedRegistries: [registry.example.com/ml, "*.mirror.example.com"]
  requireDigest: true
  vulnerabilities:
    rejectAt: High
    ignoreUnfixed: true
    withoutReport: Wait
---
apiVersion: muster.dev/v1alpha1
kind: AdmissionCheck
metadata:
  name: images
spec:
  controllerName: muster.dev/image-policy
  parameters: {apiGroup: muster.dev, kind: ImagePolicy, name: production}
  owner: the security team
  stage: BeforeQuota
  timeoutSeconds: 1800
  onTimeout: Reject
