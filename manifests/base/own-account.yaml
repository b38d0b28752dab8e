# What RBAC cannot say about Muster's own ServiceAccounts. These policies apply to no other user.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-webhooks
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: muster
      expression: request.userInfo.username == "system:serviceaccount:muster-system:muster"
  variables:
    - {name: new, expression: "dyn(object).?webhooks.orValue([])"}
    - {name: old, expression: "dyn(oldObject).?webhooks.orValue([])"}
    - name: pairs
      expression: variables.new.map(new, [new, variables.old.filter(old, old.name == new.name)[0]])
    - name: added
      expression: >-
        variables.pairs.map(p, p[0].?rules.orValue([]).filter(rule, !(rule in p[1].?rules.orValue([])))).filter(
        rules, size(rules) > 0)
    - {name: rule, expression: "variables.added[0][0]"}
    - name: notKueues
      expression: >-
        r'''!["kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/podset"].exists(key, object.metadata.?labels[key].hasValue()) ||
        ["muster.dev/queue-name", "muster.dev/queued"].exists(key, object.metadata.?labels[key].hasValue()) ||
        object.?spec.?template.?metadata.?labels["muster.dev/workload"].hasValue() ||
        object.metadata.?annotations["muster.dev/release"].hasValue() ||
        (oldObject != null && (oldObject.metadata.?labels["muster.dev/queue-name"].hasValue() ||
        oldObject.metadata.?annotations["muster.dev/release"].hasValue()))'''
  validations:
    - expression: >-
        variables.new.map(each, each.name) == variables.old.map(each, each.name) && variables.pairs.all(p,
        p.all(each, each.all(field, field in ["clientConfig", "rules", "matchConditions"] ||
        field in p[0] && field in p[1] && p[0][field] == p[1][field])) &&
        p[0].clientConfig.?url == p[1].clientConfig.?url && p[0].clientConfig.?service == p[1].clientConfig.?service &&
        p[1].?rules.orValue([]).all(rule, rule in p[0].?rules.orValue([])))
      message: Muster may change only its webhooks' caBundle, job kinds and condition not-kueues
      reason: Forbidden
    - expression: >-
        variables.new.map(each, each.name) != variables.old.map(each, each.name) || variables.pairs.all(p,
        p[0].?matchConditions.orValue([]).map(c, c.name) == p[1].?matchConditions.orValue([]).map(c, c.name) &&
        p[0].?matchConditions.orValue([]).all(c, c in p[1].matchConditions ||
        c.name == "not-kueues" && c.expression in ["true", variables.notKueues]))
      message: Muster may change no match condition but not-kueues, and that only to true or to its shipped text
      reason: Forbidden
    # Seeing a kind that it can patch anyway gives Muster little. Only an administrator can grant that.
    - expression: >-
        variables.new.map(each, each.name) != variables.old.map(each, each.name) || size(variables.added) == 0 ||
        variables.added.all(rules, rules == [variables.rule]) &&
        size(variables.rule.apiGroups) == 1 && !(variables.rule.apiGroups[0] in ["", "muster.dev"]) &&
        size(variables.rule.resources) == 1 && !variables.rule.resources[0].contains("/") &&
        authorizer.group(variables.rule.apiGroups[0]).resource(variables.rule.resources[0]).check("patch").allowed()
      message: Muster may add only one job kind at a time to its webhooks, and needs the right to patch that kind
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-webhooks
spec:
  policyName: muster-own-webhooks
  validationActions: [Deny]
---
# Kubernetes fills a Secret of the type service-account-token with a token that never expires.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-secrets
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
  matchConditions:
    - name: muster
      expression: request.userInfo.username == "system:serviceaccount:muster-system:muster"
  validations:
    - expression: >-
        object.metadata.name in ["muster-webhook-cert", "muster-callback-key"] &&
        object.type in ["Opaque", "kubernetes.io/tls"]
      message: Muster may create only the Secrets of its certificate and its callback key
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-secrets
spec:
  policyName: muster-own-secrets
  validationActions: [Deny]
---
# Whoever changes a pod's image runs code as that pod's ServiceAccount.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-images
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: muster
      expression: >-
        request.userInfo.username in
        ["system:serviceaccount:muster-system:muster", "system:serviceaccount:muster-system:muster-extender"]
    # As a validation, this would have the API server convert both pods three more times for each gate lifted.
    - name: changes-an-image
      expression: >-
        object.spec.containers.map(c, c.image) != oldObject.spec.containers.map(c, c.image) ||
        object.spec.?initContainers.orValue([]).map(c, c.image) != oldObject.spec.?initContainers.orValue([]).map(c, c.image)
  validations:
    - expression: "false"
      message: Muster may not change the image of a pod
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-images
spec:
  policyName: muster-own-images
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: muster
      expression: request.userInfo.username == "system:serviceaccount:muster-system:muster-extender"
  variables:
    - {name: new, expression: "dyn(object).metadata.?annotations.orValue({})"}
    - {name: old, expression: "dyn(oldObject).metadata.?annotations.orValue({})"}
  validations:
    - expression: >-
        dyn(object).?spec == dyn(oldObject).?spec &&
        ["labels", "finalizers", "ownerReferences"].all(field,
        dyn(object).metadata[?field] == dyn(oldObject).metadata[?field]) &&
        [variables.new, variables.old].all(each, each.all(key,
        key == "hami.io/mutex.lock" || variables.new[?key] == variables.old[?key]))
      message: Muster may change only the annotation hami.io/mutex.lock of a node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-nodes
spec:
  policyName: muster-own-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: muster-own-compute-domains
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.nvidia.com], apiVersions: ["*"], resources: [computedomains], operations: [CREATE, DELETE]}
  matchConditions:
    - name: muster
      expression: request.userInfo.username == "system:serviceaccount:muster-system:muster"
  validations:
    - expression: >-
        dyn(request.operation == "DELETE" ? oldObject : object).metadata.?labels["muster.dev/compute-domain"].hasValue()
      message: Muster may create and delete only ComputeDomains with the label muster.dev/compute-domain
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: muster-own-compute-domains
spec:
  policyName: muster-own-compute-domains
  validationActions: [Deny]
