# The same policy, but a job is admitted with a warning. Applying ../gate over it starts to refuse.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../gate
patches:
  - target: {kind: ValidatingAdmissionPolicyBinding}
    patch: |-
      - {op: replace, path: /spec/validationActions, value: [Warn, Audit]}
