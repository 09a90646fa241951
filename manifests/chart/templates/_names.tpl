{{/* Names are fixed, as are trimtab's own Lease and ConfigMaps: a cluster runs one trimtab. */}}
{{- define "trimtab.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: trimtab
{{- end }}

{{/* Takes a list of label maps, of which the first wins. */}}
{{- define "trimtab.labels" -}}
{{- $labels := dict "app.kubernetes.io/name" "trimtab" }}
{{- range . }}{{ $labels = merge $labels . }}{{ end }}
{{- toYaml $labels }}
{{- end }}

{{- define "trimtab.selector" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/component: server
{{- end }}

{{- define "trimtab.host" -}}
trimtab.{{ .Release.Namespace }}.svc
{{- end }}
