apiVersion: v1
kind: Service
metadata:
  name: muster-webhook
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    {{- include "muster.labels" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: v1
kind: Service
metadata:
  name: muster-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "muster.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "muster.labels" . | nindent 4 }}
  ports:
    - {name: extender, port: 8081, targetPort: extender-http}
    - {name: admission, port: 8082, targetPort: admission-http}
