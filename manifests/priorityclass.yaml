apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: trainready-test
  labels:
    app.kubernetes.io/name: trainready
value: -100
preemptionPolicy: Never
description: trainready's test pods. They preempt nothing, and any pod of default priority preempts them.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: trainready-turn
  labels:
    app.kubernetes.io/name: trainready
value: 1000000000
preemptionPolicy: Never
description: The pods that keep a node for its test between two jobs. They preempt nothing, and end by themselves.
