{{- if .Values.alerts.enabled }}
{{- $settings := .Values.alerts }}
{{- $file := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- range $group := $file.groups }}
{{- $rules := list }}
{{- range $group.rules }}
{{- if not (has .alert $settings.disabled) }}
{{- $_ := mergeOverwrite .labels $settings.alertLabels }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $settings.runbookUrl (lower .alert)) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $rules }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "trimtab.labels" (list $settings.labels) | nindent 4 }}
spec:
  {{- toYaml $file | nindent 2 }}
{{- end }}
