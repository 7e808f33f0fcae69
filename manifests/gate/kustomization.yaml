# Refuses GPU jobs in namespaces labelled trainready.io/gate=<check> while that check is not Ready.
# Install trainready first. ../gate-warn only warns.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
  - binding.yaml
