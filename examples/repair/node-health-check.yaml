# medik8s reboots the nodes for which trainready asks. See docs/repair-systems.md.
# No two NodeHealthChecks may select the same node. If one covers the GPU nodes, add the first condition to it.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: gpu-nodes
spec:
  selector:
    matchExpressions:
      - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  unhealthyConditions:
    - {type: TrainingRebootNeeded, status: "True", duration: 60s}
    # The list replaces the default one, which has these two at 5m. A GPU server takes longer to boot.
    - {type: Ready, status: "False", duration: 20m}
    - {type: Ready, status: Unknown, duration: 20m}
  minHealthy: 51%
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    name: self-node-remediation-automatic-strategy-template
    namespace: openshift-workload-availability # Where Self Node Remediation is installed.
