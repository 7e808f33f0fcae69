# Point `images` at your own build, here or in an overlay:
#   kustomize edit set image trainready=registry.example.com/trainready:0.1.0
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../crds
  - namespace.yaml
  - priorityclass.yaml
  - rbac.yaml
  - viewer.yaml
  - deployment.yaml
images:
  - name: trainready
    newTag: 0.1.0
