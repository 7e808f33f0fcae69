# Cluster API deletes the Machine, and makes another. Apply this in the management cluster, in the Cluster's
# namespace. See docs/repair-systems.md.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: gpu-nodes
spec:
  clusterName: training
  selector:
    matchLabels: {cluster.x-k8s.io/deployment-name: gpu} # The MachineDeployment of the GPU nodes.
  checks:
    # Unset, this would also delete every Machine that takes over ten minutes to join.
    nodeStartupTimeoutSeconds: 0
    unhealthyNodeConditions:
      - {type: TrainingReplacementNeeded, status: "True", timeoutSeconds: 300}
      # Only if nothing reboots these nodes, and a new machine costs no more than a reboot:
      # - {type: TrainingRebootNeeded, status: "True", timeoutSeconds: 300}
