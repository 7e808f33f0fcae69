# Tolerations for the Network Operator's driver, device plugin and CNI DaemonSets:
#   kubectl patch nicclusterpolicy nic-cluster-policy --type merge --patch-file nic-cluster-policy.yaml
# The patch replaces the list whole, so add any tolerations that you already set.
spec:
  tolerations:
    - {key: trainready.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: trainready.io/impaired, operator: Exists, effect: NoSchedule}
    - {key: trainready.io/unverified, operator: Exists, effect: NoSchedule}
