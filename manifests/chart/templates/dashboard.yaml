{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "trimtab.labels" (list .Values.dashboard.labels) | nindent 4 }}
data:
  trimtab.json: {{ .Files.Get "files/dashboard.json" | mustFromJson | toJson | quote }}
{{- end }}
