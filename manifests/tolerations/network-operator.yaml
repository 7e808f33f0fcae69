# Helm values for NVIDIA's Network Operator, so that a tainted node still gets its feature labels:
#   helm upgrade network-operator nvidia/network-operator -n nvidia-network-operator --reuse-values \
#     -f network-operator.yaml
# Helm replaces lists whole, so add any tolerations that you already set.
# The driver and the device plugins take theirs from the NicClusterPolicy: see nic-cluster-policy.yaml.
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: trainready.io/unhealthy, operator: Exists, effect: NoSchedule}
      - {key: trainready.io/impaired, operator: Exists, effect: NoSchedule}
      - {key: trainready.io/unverified, operator: Exists, effect: NoSchedule}
