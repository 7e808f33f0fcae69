# RoCE with one SR-IOV virtual function for each of 16 NICs. Every attachment takes one requested device.
# A network without a namespace is looked up in trainready-system.
apiVersion: trainready.io/v1alpha1
kind: TrainingHealthCheck
metadata:
  name: roce
spec:
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: >-
          rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf,
          rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf, rdma-vf
    spec:
      containers:
        - name: trainer
          resources:
            limits: {nvidia.com/gpu: 8, nvidia.com/rdma-vf: 16}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
