apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trainready-gate
  labels:
    app.kubernetes.io/name: trainready
spec:
  policyName: trainready-gate
  validationActions: [Deny]
  paramRef:
    selector: {}
    # Deny would refuse CPU-only pods too while there is no check. The operator reports such a label instead.
    parameterNotFoundAction: Allow
