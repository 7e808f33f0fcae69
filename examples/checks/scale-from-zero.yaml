# A pool that an autoscaler grows from zero. The check is Ready while the pool is empty, so a gate admits the
# job that makes it grow. Have new nodes join with the taint trainready.io/unverified:NoSchedule, which they lose
# on passing, and declare it to the autoscaler: startupTaints in a Karpenter NodePool, or --status-taint for
# cluster-autoscaler.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: elastic
spec:
  nodeSelector:
    matchLabels: {karpenter.sh/nodepool: h100}
  minHealthy: 0
  remediation:
    maxTainted: 100% # A bad node is replaced, and one in a small pool must not close the gate.
