# Tests every GPU node, and taints those that fail. Every field is optional:
# `kubectl explain traininghealthcheck.spec` lists them.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: h100
spec:
  nodeSelector:
    matchLabels:
      nvidia.com/gpu.present: "true"
  schedule: "0 */6 * * *"
  minHealthy: 90%
  remediation:
    mode: Taint # Observe reports the same findings and changes no node
    maxTainted: 10%
