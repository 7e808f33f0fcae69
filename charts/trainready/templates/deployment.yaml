{{- $values := .Values }}
{{- $deployment := include "trainready.manifest" (list . "deployment.yaml") | fromYaml }}
{{- $template := $deployment.spec.template }}
{{- $pod := $template.spec }}
{{- $container := first $pod.containers }}

{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default .Chart.AppVersion) }}
{{- with $values.image.digest }}{{ $image = printf "%s@%s" $image . }}{{ end }}

{{- $arguments := list }}
{{- $tolerations := list }}
{{- range $kind := list "unhealthy" "impaired" "unverified" }}
  {{- $key := get $values.taints $kind }}
  {{- $tolerations = append $tolerations (dict "key" $key "operator" "Exists" "effect" "NoSchedule") }}
  {{- if ne $key (printf "trainready.io/%s" $kind) }}
    {{- $arguments = append $arguments (printf "--%s-taint=%s" $kind $key) }}
  {{- end }}
{{- end }}
{{- if ne $values.logFormat "text" }}
  {{- $arguments = append $arguments (printf "--log-format=%s" $values.logFormat) }}
{{- end }}

{{- $_ := set $deployment.spec "replicas" $values.replicas }}
{{- $_ = set $template.metadata "labels" (merge $template.metadata.labels $values.podLabels) }}
{{- with $values.podAnnotations }}{{ $_ = set $template.metadata "annotations" . }}{{ end }}
{{- $_ = set $pod "tolerations" (concat $tolerations $values.tolerations) }}
{{- $_ = set $pod "nodeSelector" $values.nodeSelector }}
{{- range $field := list "affinity" "priorityClassName" "imagePullSecrets" }}
  {{- with get $values $field }}{{ $_ = set $pod $field . }}{{ end }}
{{- end }}
{{- $_ = set $container "image" $image }}
{{- $_ = set $container "resources" $values.resources }}
{{- with $values.image.pullPolicy }}{{ $_ = set $container "imagePullPolicy" . }}{{ end }}
{{- with concat $arguments $values.extraArgs }}{{ $_ = set $container "args" . }}{{ end }}
{{ toYaml $deployment }}
