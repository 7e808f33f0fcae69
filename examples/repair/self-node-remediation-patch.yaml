# Lets the agent that reboots a node start on one that trainready has tainted. See docs/repair-systems.md.
spec:
  customDsTolerations:
    - {key: trainready.io/unhealthy, operator: Exists, effect: NoSchedule}
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
