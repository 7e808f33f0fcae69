# GKE reboots a node, or reports its host to Google, when it sees these labels. See docs/repair-systems.md.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: gke
spec:
  nodeSelector:
    matchLabels: {cloud.google.com/gke-accelerator: nvidia-h200-141gb}
  repair:
    maxNodes: 2%
    labels:
      Reboot: {cloud.google.com/perform-reboot: "true"}
      # This loses the node's local SSDs, and Google may limit how many hosts can be reported.
      Replace: {cloud.google.com/fault-behavior: XID}
