# Training starts only if a fresh run passes. Apply rbac.yaml first, and give that account the role that Argo's
# executor needs.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: train-
  namespace: default
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: baseline, template: baseline}
        - - {name: train, template: train}
    - name: baseline
      serviceAccountName: trainready-pipeline
      container:
        image: trainready:0.1.0
        command: [trainready, run, h100, --wait, --timeout, 30m]
    - name: train
      container:
        image: nvcr.io/nvidia/pytorch:25.06-py3
        command: [nvidia-smi]
        resources:
          limits: {nvidia.com/gpu: 8}
