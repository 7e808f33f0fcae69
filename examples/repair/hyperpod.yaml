# SageMaker HyperPod acts on this label if the cluster has automatic node recovery. See docs/repair-systems.md,
# and examples/checks/efa.yaml for the image and template that these nodes need.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: hyperpod
spec:
  # Never select by node-health-status: a node would leave the check as its repair is asked for.
  nodeSelector:
    matchLabels: {node.kubernetes.io/instance-type: ml.p5.48xlarge}
  repair:
    maxNodes: 2%
    labels:
      Reboot: {sagemaker.amazonaws.com/node-health-status: UnschedulablePendingReboot}
      Replace: {sagemaker.amazonaws.com/node-health-status: UnschedulablePendingReplacement}
