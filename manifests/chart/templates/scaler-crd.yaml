{{- /* A template, because what is in crds/ is always installed. */}}
{{- if ne (dig "scaling" "mode" "off" .Values.config) "off" }}
{{- $crd := .Files.Get "files/servicescalers.yaml" | fromYaml }}
{{- $existing := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- /* Helm refuses to adopt one that was applied from manifests/crds. */}}
{{- if or (not $existing) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) .Release.Name) }}
{{- /* Deleting it would delete every ServiceScaler. */}}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}
{{- end }}
