# Workloads wait until the check h100 is Ready. kueue-queues.yaml puts it to use.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: trainready
  annotations:
    trainready.io/steer: "true" # GPU pods go only to nodes that passed.
    trainready.io/hold-quota: 2m
    trainready.io/retry-after: 1m
spec:
  controllerName: trainready.io/health-check
  parameters:
    apiGroup: trainready.io
    kind: TrainingHealthCheck
    name: h100
