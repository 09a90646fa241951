{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: trimtab
  labels:
    app.kubernetes.io/name: trimtab
# The highest outside the system's own classes, which some clusters keep to kube-system.
value: 1000000000
description: Keeps trimtab and its scheduler from being preempted by the pods that they place.
{{- end }}
