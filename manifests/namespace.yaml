# Host probes mount host paths and test pods add IPC_LOCK. Only the privileged level allows either.
apiVersion: v1
kind: Namespace
metadata:
  name: trainready-system
  labels:
    app.kubernetes.io/name: trainready
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
