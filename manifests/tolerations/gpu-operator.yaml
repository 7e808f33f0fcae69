# Helm values for NVIDIA's GPU Operator, so that a tainted node still gets the driver that repairs it:
#   helm upgrade gpu-operator nvidia/gpu-operator -n gpu-operator --reuse-values -f gpu-operator.yaml
# Helm replaces lists whole, so add any tolerations that you already set.
daemonsets:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: trainready.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: trainready.io/impaired, operator: Exists, effect: NoSchedule}
    - {key: trainready.io/unverified, operator: Exists, effect: NoSchedule}
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: trainready.io/unhealthy, operator: Exists, effect: NoSchedule}
      - {key: trainready.io/impaired, operator: Exists, effect: NoSchedule}
      - {key: trainready.io/unverified, operator: Exists, effect: NoSchedule}
