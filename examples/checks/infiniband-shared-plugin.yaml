# InfiniBand through the shared RDMA device plugin, where one unit opens every NIC.
# Use the resource name that your nodes offer: `kubectl describe node` lists it.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: infiniband
spec:
  thresholds: {linkSpeed: 400Gb/s, nics: 8}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: trainer
          resources:
            limits: {nvidia.com/gpu: 8, rdma/shared_ib: 1}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
