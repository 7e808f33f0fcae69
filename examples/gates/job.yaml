# To try the gate: kubectl create --dry-run=server -f job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: training
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: nvcr.io/nvidia/pytorch:25.06-py3
          command: [nvidia-smi]
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
