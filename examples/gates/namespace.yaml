# With manifests/gate applied, GPU jobs here are refused while the check h100 is not Ready.
apiVersion: v1
kind: Namespace
metadata:
  name: training
  labels:
    trainready.io/gate: h100
