{{- if .Values.monitoring.enabled }}
{{- $links := printf "runbook_url: %s/" (trimSuffix "/" .Values.monitoring.docsUrl) }}
{{- $rules := include "trainready.manifest" (list . "monitoring/rules.yaml") | replace "runbook_url: docs/" $links }}
{{- $scraping := include "trainready.manifest" (list . "monitoring/servicemonitor.yaml") | splitList "\n---\n" }}
{{- range append $scraping $rules }}
{{- $object := fromYaml . }}
{{- $_ := merge $object.metadata.labels $.Values.monitoring.labels }}
---
{{ toYaml $object }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trainready-dashboard
  namespace: {{ quote .Values.namespace.name }}
  labels:
    app.kubernetes.io/name: trainready
    grafana_dashboard: "1"
data:
  trainready.json: |
    {{- .Files.Get "files/manifests/monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
