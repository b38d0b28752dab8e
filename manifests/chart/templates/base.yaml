{{- /* The plain manifests that kustomize and the sandbox apply too, moved to the release's namespace. */}}
{{- /* Without Kueue the sidecar sets the conditions `not-kueues` to true. Helm must agree, or its next apply conflicts. */}}
{{- $served := .Capabilities.APIVersions }}
{{- $seesCluster := lookup "v1" "Namespace" "" "kube-system" }}
{{- $noKueue := and $seesCluster (not ($served.Has "kueue.x-k8s.io/v1beta1")) (not ($served.Has "kueue.x-k8s.io/v1beta2")) }}
{{- range $path, $_ := .Files.Glob "files/base/*.yaml" }}
{{- if ne (base $path) "namespace.yaml" }}
{{- range regexSplit "(?m)^---$" ($.Files.Get $path | replace "muster-system" $.Release.Namespace) -1 }}
{{- with $object := fromYaml . }}
{{- range $object.webhooks }}
{{- range .matchConditions }}
{{- if and $noKueue (eq .name "not-kueues") }}
{{- $_ := set . "expression" "true" }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $.Values.certManager.enabled (hasSuffix "WebhookConfiguration" $object.kind) }}
{{- $_ := set $object.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/muster-webhook" $.Release.Namespace)) }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
