{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
{{- end }}

{{- define "muster.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* v1.33.5-eks-113cf36 becomes v1.33.5. */}}
{{- define "muster.schedulerImage" -}}
{{- $cluster := regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version -}}
{{ .Values.kubeScheduler.image.repository }}:{{ .Values.kubeScheduler.image.tag | default $cluster | required "set kubeScheduler.image.tag" }}
{{- end }}

{{- define "muster.hasPeers" -}}
{{ if gt (int .Values.replicas) 1 }}true{{ end }}
{{- end }}

{{- define "muster.schedulerConfig" -}}
{{- $config := .Files.Get "files/scheduler.yaml" | fromYaml }}
{{- $_ := set $config.leaderElection "resourceNamespace" .Release.Namespace }}
{{- if include "muster.hasPeers" . }}
{{- range $config.extenders }}
{{- $_ := set . "urlPrefix" (replace "http://" "https://" .urlPrefix) }}
{{- $_ := set . "enableHTTPS" true }}
{{- $_ := set . "tlsConfig" (dict "caFile" "/etc/muster/peer/ca.crt" "certFile" "/etc/muster/peer/tls.crt" "keyFile" "/etc/muster/peer/tls.key") }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* What all three containers share. */}}
{{- define "muster.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - name: POD_NAMESPACE
    valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
volumeMounts:
  - {name: config, mountPath: /etc/muster/config, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if include "muster.hasPeers" . }}
  - {name: peer-tls, mountPath: /etc/muster/peer, readOnly: true}
  {{- end }}
{{- end }}

{{- define "muster.probes" -}}
startupProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
