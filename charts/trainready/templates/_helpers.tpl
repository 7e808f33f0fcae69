{{/*
files/ links to the Kustomize base, so that RBAC, the policy and the rules are written once.
Takes the root context and a path in manifests/, and gives that file for the chosen namespace.
*/}}
{{- define "trainready.manifest" -}}
{{- $root := index . 0 -}}
{{- $path := printf "files/manifests/%s" (index . 1) -}}
{{- $text := $root.Files.Get $path | required (printf "%s is missing: use the chart from a whole checkout" $path) -}}
{{- $text | replace "trainready-system" (quote $root.Values.namespace.name) -}}
{{- end -}}
