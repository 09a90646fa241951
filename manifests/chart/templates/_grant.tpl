{{/*
A Role in `namespace`, or else a ClusterRole, and its binding to trimtab's account.
`rules` come from files/rbac.yaml, and `resourceName` limits them all to one object.
*/}}
{{- define "trimtab.grant" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "trimtab.grantMetadata" . }}
rules:
  {{- range .rules }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    {{- if hasKey $ "resourceName" }}
    resourceNames: [{{ quote $.resourceName }}]
    {{- else if .resourceNames }}
    resourceNames: {{ toJson .resourceNames }}
    {{- end }}
    verbs: {{ toJson .verbs }}
  {{- end }}
{{- include "trimtab.binding" (merge (dict "role" .name) .) }}
{{- end }}

{{/* Binds the existing `role` in the same way. */}}
{{- define "trimtab.binding" -}}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "trimtab.grantMetadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .role }}
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: {{ .home | quote }}
{{- end }}

{{- define "trimtab.grantMetadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    app.kubernetes.io/name: trimtab
{{- end }}
