{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: muster
  namespace: {{ .Release.Namespace }}
spec:
  selfSigned: {}
---
{{- /* A long-lived authority, so that renewing the serving certificate does not change what the API server trusts. */}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: muster-ca
  namespace: {{ .Release.Namespace }}
spec:
  isCA: true
  commonName: muster-webhook-ca
  duration: 87600h
  secretName: muster-webhook-ca
  issuerRef: {name: muster}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: muster-ca
  namespace: {{ .Release.Namespace }}
spec:
  ca: {secretName: muster-webhook-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: muster-webhook
  namespace: {{ .Release.Namespace }}
spec:
  dnsNames: [muster-webhook.{{ .Release.Namespace }}.svc]
  secretName: muster-webhook-tls
  issuerRef: {name: muster-ca}
{{- end }}
