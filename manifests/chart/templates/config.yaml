apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab
  {{- include "trimtab.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- include "trimtab.config" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-scheduler
  {{- include "trimtab.metadata" . | nindent 2 }}
data:
  scheduler.yaml: |
    {{- include "trimtab.schedulerConfig" . | nindent 4 }}
