# Guards that need no state. The API server applies them itself, so they also hold while Muster is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-members
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/resize], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: muster.dev/workload, operator: Exists}
  matchConditions:
    - name: not-muster
      expression: request.userInfo.username != "system:serviceaccount:muster-system:muster"
    # The Job controller takes its finalizer off every pod, and validations cost more than conditions.
    - name: more-than-finalizers
      expression: >-
        request.?subResource.orValue("") == "resize" || object.spec != oldObject.spec ||
        object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({}) ||
        object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
  validations:
    - expression: >-
        object.metadata.?labels["muster.dev/workload"] == oldObject.metadata.?labels["muster.dev/workload"] &&
        ["muster.dev/reservation", "muster.dev/attempt", "muster.dev/pod-set", "muster.dev/rank",
        "muster.dev/drain-requested", "muster.dev/fencing-token"].all(key,
        object.metadata.?annotations[key] == oldObject.metadata.?annotations[key])
      message: only Muster may change the label and annotations that tie a pod to its admission
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue("") != "resize" &&
        object.spec.containers.map(c, dyn(c).?resources) == oldObject.spec.containers.map(c, dyn(c).?resources)
      message: a pod of a queued job cannot be resized, because its quota was reserved for its present size
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-members
spec:
  policyName: muster-members
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-queued-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: muster.dev/queued, operator: Exists}
  matchConditions:
    - name: not-muster
      expression: request.userInfo.username != "system:serviceaccount:muster-system:muster"
  validations:
    - expression: >-
        object.metadata.?labels["muster.dev/queued"] == oldObject.metadata.?labels["muster.dev/queued"] &&
        object.metadata.?labels["muster.dev/queue-name"].orValue("") != ""
      message: a pod cannot leave the queues or join them once it exists; create it anew
      reason: Forbidden
    - expression: >-
        !object.metadata.?labels["muster.dev/workload"].hasValue() ||
        ["muster.dev/", "kueue.x-k8s.io/"].all(prefix,
        ["queue-name", "pod-group-name"].all(key,
        object.metadata.?labels[prefix + key] == oldObject.metadata.?labels[prefix + key]) &&
        ["pod-group-name", "gang-of", "release"].all(key,
        object.metadata.?annotations[prefix + key] == oldObject.metadata.?annotations[prefix + key]))
      message: the queue and the group of an admitted pod are fixed
      reason: Forbidden
    - expression: >-
        object.metadata.?annotations["muster.dev/created-by"] == oldObject.metadata.?annotations["muster.dev/created-by"]
      message: the annotation muster.dev/created-by is set by Muster alone
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-queued-pods
spec:
  policyName: muster-queued-pods
  validationActions: [Deny]
---
# RBAC cannot limit `create` to dry runs, and whoever creates pods can act as any service account.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-dry-runs
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: muster
      expression: request.userInfo.username == "system:serviceaccount:muster-system:muster"
  validations:
    - expression: request.?dryRun.orValue(false)
      message: Muster may create a pod only in a dry run
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-dry-runs
spec:
  policyName: muster-dry-runs
  validationActions: [Deny]
---
# The device plugin takes a pod's limits from these annotations, and the extender its cards.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-cards
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: changes-cards
      expression: >-
        object.spec.schedulerName == "muster" && has(object.spec.nodeName) &&
        ["hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"].exists(key,
        object.metadata.?annotations[key] != oldObject.metadata.?annotations[key])
  validations:
    - expression: authorizer.group("").resource("nodes").name(object.spec.nodeName).check("patch").allowed()
      message: only the device plugin may change the annotations that give a pod its cards
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-cards
spec:
  policyName: muster-cards
  validationActions: [Deny]
