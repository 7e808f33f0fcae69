# What `trainready run h100 --wait` needs. A request is a patch of the check, and whoever can edit a check's
# template can run privileged pods on every node. So the policy below lets this account change only the request.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainready-pipeline
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainready-pipeline
rules:
  - apiGroups: [trainready.io]
    resources: [traininghealthchecks]
    resourceNames: [h100]
    verbs: [get, patch]
  # For --node.
  - apiGroups: [trainready.io]
    resources: [nodehealthreports]
    verbs: [get]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # To notice a dead operator.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [trainready]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainready-pipeline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trainready-pipeline}
subjects:
  - {kind: ServiceAccount, name: trainready-pipeline, namespace: default}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trainready-pipeline
spec:
  matchConstraints:
    # The default scope is spelled out, or each apply would see a change in this list.
    resourceRules:
      - {operations: [UPDATE], apiGroups: [trainready.io], apiVersions: ["*"], resources: [traininghealthchecks], scope: "*"}
  matchConditions:
    - name: the-pipeline
      expression: request.userInfo.username == 'system:serviceaccount:default:trainready-pipeline'
  variables:
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.old, variables.new].all(keys,
          keys.all(key, key == 'trainready.io/run' || variables.old[?key] == variables.new[?key]))
      message: This account may change only the annotation trainready.io/run
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trainready-pipeline
spec:
  policyName: trainready-pipeline
  validationActions: [Deny]
