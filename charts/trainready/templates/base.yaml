{{- if .Values.namespace.create }}
{{ include "trainready.manifest" (list . "namespace.yaml") }}
{{- end }}
{{- range list "priorityclass.yaml" "rbac.yaml" "viewer.yaml" }}
---
{{ include "trainready.manifest" (list $ .) }}
{{- end }}
