apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
spec:
  nodeLabels: {nvidia.com/gpu.present: "true"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks:
      - {name: trainready, onFlavors: [h100]}
  resourceGroups:
    # Every resource that a job or a test asks for must be covered.
    - coveredResources: [cpu, memory, nvidia.com/gpu, rdma/ib]
      flavors:
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 6000}
            - {name: memory, nominalQuota: 60Ti}
            - {name: nvidia.com/gpu, nominalQuota: 256}
            - {name: rdma/ib, nominalQuota: 256}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
  namespace: default
spec:
  clusterQueue: gpus
---
# For spec.nccl.queueName: tests. The admission check lets trainready's own jobs through.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: tests
  namespace: trainready-system
spec:
  clusterQueue: gpus
