# Needs the Prometheus operator's CRDs. Grafana's sidecar finds the dashboard by its label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - servicemonitor.yaml
  - rules.yaml
configMapGenerator:
  - name: trainready-dashboard
    namespace: trainready-system
    files:
      - trainready.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: trainready
        grafana_dashboard: "1"
