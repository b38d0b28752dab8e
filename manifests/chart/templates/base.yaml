{{- /* The plain manifests that kustomize and the sandbox apply too, moved to the release's namespace. */}}
{{- range $path, $_ := .Files.Glob "files/base/*.yaml" }}
{{- if ne (base $path) "namespace.yaml" }}
{{- range regexSplit "(?m)^---$" ($.Files.Get $path | replace "muster-system" $.Release.Namespace) -1 }}
{{- with $object := fromYaml . }}
{{- if and $.Values.certManager.enabled (hasSuffix "WebhookConfiguration" $object.kind) }}
{{- $_ := set $object.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/muster-webhook" $.Release.Namespace)) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
