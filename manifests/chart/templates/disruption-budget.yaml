{{- if ne .Values.attach "control-plane" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trimtab
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "trimtab.selector" . | nindent 6 }}
{{- end }}
