{{- $config := include "trimtab.config" . | fromYaml }}
{{- $rules := .Files.Get "files/rbac.yaml" | fromYaml }}
{{- $home := .Release.Namespace }}
{{- $mode := dig "rebalancer" "mode" "dry-run" $config }}
{{- $withScheduler := eq .Values.attach "second-scheduler" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab
  {{- include "trimtab.metadata" . | nindent 2 }}

{{- $place := concat $rules.place $rules.metricsApi }}
{{- if hasKey $config "secondScheduler" }}
{{- $place = concat $place $rules.deviceClasses }}
{{- end }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab" "rules" $place) }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab" "namespace" $home "rules" $rules.own) }}

{{- if ne $mode "off" }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-plan" "rules" $rules.plan) }}
{{- end }}

{{- if or (eq $mode "active") .Values.rbac.evict }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-evict" "rules" $rules.evict) }}
{{- $allow := dig "rebalancer" "allow" dict $config }}
{{- if or $allow.surge $allow.surgeReplicated .Values.rbac.surge }}
{{- $surge := $rules.surge }}
{{- if .Values.rbac.deletePods }}
{{- $surge = concat $surge $rules.changeOwners }}
{{- end }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-surge" "rules" $surge) }}
{{- end }}
{{- range dig "rebalancer" "allow" "recreateIn" list $config }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-recreate" "namespace" . "rules" $rules.recreate) }}
{{- end }}
{{- end }}

{{- $scaling := dig "scaling" "mode" "off" $config }}
{{- if ne $scaling "off" }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-recommend" "rules" $rules.recommend) }}
{{- end }}
{{- if eq $scaling "active" }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-scale" "rules" $rules.scale) }}
{{- end }}

{{- if ($config.recording).path }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-record" "rules" $rules.record) }}
{{- end }}

{{- if hasKey $config "secondScheduler" }}
{{- $second := $config.secondScheduler | default dict }}
{{- $lease := $rules.watchSchedulerLease }}
{{- if $withScheduler }}
{{- $lease = concat $lease $rules.holdSchedulerLease }}
{{- end }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-scheduler-lease" "namespace" ($second.leaseNamespace | default "kube-system") "resourceName" ($second.leaseName | default "trimtab-scheduler") "rules" $lease) }}
{{- end }}

{{- if $withScheduler }}
{{- include "trimtab.binding" (dict "home" $home "name" "trimtab-kube-scheduler" "role" "system:kube-scheduler") }}
{{- include "trimtab.binding" (dict "home" $home "name" "trimtab-volume-scheduler" "role" "system:volume-scheduler") }}
{{- include "trimtab.binding" (dict "home" $home "name" "trimtab-authentication-reader" "namespace" "kube-system" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
