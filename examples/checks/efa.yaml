# AWS p5 nodes. NCCL reaches EFA through Libfabric and aws-ofi-nccl, which the default test image lacks.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: efa
spec:
  nodeSelector:
    matchLabels: {node.kubernetes.io/instance-type: p5.48xlarge}
  nccl:
    image: public.ecr.aws/hpc-cloud/nccl-tests:latest # Pin the release that matches your driver.
    binDir: /opt/nccl-tests/build
  template:
    spec:
      containers:
        - name: trainer
          env:
            - {name: FI_PROVIDER, value: efa}
          resources:
            limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 32, hugepages-2Mi: 5120Mi, memory: 32Gi}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
