# Generated from operator/trainready/api by `make crds`. Do not edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- trainready.io_traininghealthchecks.yaml
- trainready.io_nodehealthreports.yaml
- trainready.io_machinehistories.yaml
