{{- if and (include "trimtab.usesTls" .) (eq .Values.tls.issuer "helm") }}
{{- range $name, $data := include "trimtab.certificates" . | fromYaml }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  {{- include "trimtab.metadata" $ | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
