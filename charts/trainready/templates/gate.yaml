{{- if .Values.gate.enabled }}
{{- $binding := include "trainready.manifest" (list . "gate/binding.yaml") | fromYaml }}
{{- if eq .Values.gate.action "Warn" }}
  {{- $_ := set $binding.spec "validationActions" (list "Warn" "Audit") }}
{{- end }}
{{ include "trainready.manifest" (list . "gate/policy.yaml") }}
---
{{ toYaml $binding }}
{{- end }}
