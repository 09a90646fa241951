{{/* The rules of each role. rbac.yaml says when each is granted. */}}

{{- define "trimtab.rules.place" }}
- apiGroups: [""]
  resources: [namespaces, nodes, pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
{{- if eq (dig "usage" "source" "metrics-api" .) "metrics-api" }}
- apiGroups: [metrics.k8s.io]
  resources: [nodes, pods]
  verbs: [list]
{{- end }}
# In every mode, to end the moves that an earlier one left and to refuse new ones.
- apiGroups: [trimtab.dev]
  resources: [podmigrations]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [trimtab.dev]
  resources: [podmigrations/status]
  verbs: [update]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "trimtab.rules.own" }}
# RBAC cannot limit create to a name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [trimtab-pause, trimtab-state]
  verbs: [get, list, watch, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [trimtab]
  verbs: [get, update]
{{- end }}

{{- define "trimtab.rules.plan" }}
- apiGroups: [""]
  resources: [persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
{{- end }}

{{- define "trimtab.rules.evict" }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [trimtab.dev]
  resources: [podmigrations]
  verbs: [create]
{{- end }}

{{- define "trimtab.rules.surge" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
- apiGroups: [""]
  resources: [resourcequotas, services]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, replicasets]
  verbs: [get]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list]
{{- end }}

{{- define "trimtab.rules.recreate" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [list]
{{- end }}

{{- define "trimtab.rules.recommend" }}
- apiGroups: [trimtab.dev]
  resources: [servicescalers]
  verbs: [list]
- apiGroups: [trimtab.dev]
  resources: [servicescalers/status]
  verbs: [patch]
- apiGroups: ["*"]
  resources: ["*/scale"]
  verbs: [get]
{{- end }}

{{- define "trimtab.rules.scale" }}
- apiGroups: ["*"]
  resources: ["*/scale"]
  verbs: [patch]
- apiGroups: [autoscaling]
  resources: [horizontalpodautoscalers]
  verbs: [list]
# For the deletion cost.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}

{{- define "trimtab.rules.schedulerLease" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote .name }}]
  verbs: [get, list, watch{{ if .held }}, update{{ end }}]
{{- end }}
