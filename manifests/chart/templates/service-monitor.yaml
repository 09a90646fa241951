{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "trimtab.labels" (list .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval | quote }}
{{- end }}
