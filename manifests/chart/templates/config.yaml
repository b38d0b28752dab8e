apiVersion: v1
kind: ConfigMap
metadata:
  name: muster
  namespace: {{ .Release.Namespace }}
data:
  muster.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
  scheduler.yaml: |
    {{- include "muster.schedulerConfig" . | nindent 4 }}
