apiVersion: v1
kind: Service
metadata:
  name: trainready-metrics
  namespace: trainready-system
  labels:
    app.kubernetes.io/name: trainready
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: trainready
    app.kubernetes.io/component: operator
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trainready
  namespace: trainready-system
  labels:
    app.kubernetes.io/name: trainready
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: trainready
  endpoints:
    # `node` must stay the tested node, whatever Prometheus attaches about the operator's own.
    - {port: metrics, interval: 30s, honorLabels: true}
