{{- $config := include "trimtab.config" . | fromYaml }}
{{- $home := .Release.Namespace }}
{{- $mode := dig "rebalancer" "mode" "dry-run" $config }}
{{- $withScheduler := eq .Values.attach "second-scheduler" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab
  {{- include "trimtab.metadata" . | nindent 2 }}

{{- include "trimtab.grant" (dict "home" $home "name" "trimtab" "rules" (include "trimtab.rules.place" $config)) }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab" "namespace" $home "rules" (include "trimtab.rules.own" .)) }}

{{- if ne $mode "off" }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-plan" "rules" (include "trimtab.rules.plan" .)) }}
{{- end }}

{{- if or (eq $mode "active") .Values.rbac.evict }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-evict" "rules" (include "trimtab.rules.evict" .)) }}
{{- if or (dig "rebalancer" "allow" "surge" false $config) .Values.rbac.surge }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-surge" "rules" (include "trimtab.rules.surge" .)) }}
{{- end }}
{{- range dig "rebalancer" "allow" "recreateIn" list $config }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-recreate" "namespace" . "rules" (include "trimtab.rules.recreate" $)) }}
{{- end }}
{{- end }}

{{- $scaling := dig "scaling" "mode" "off" $config }}
{{- if ne $scaling "off" }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-recommend" "rules" (include "trimtab.rules.recommend" .)) }}
{{- end }}
{{- if eq $scaling "active" }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-scale" "rules" (include "trimtab.rules.scale" .)) }}
{{- end }}

{{- if hasKey $config "secondScheduler" }}
{{- $second := $config.secondScheduler | default dict }}
{{- $rules := include "trimtab.rules.schedulerLease" (dict "name" ($second.leaseName | default "trimtab-scheduler") "held" $withScheduler) }}
{{- include "trimtab.grant" (dict "home" $home "name" "trimtab-scheduler-lease" "namespace" ($second.leaseNamespace | default "kube-system") "rules" $rules) }}
{{- end }}

{{- if $withScheduler }}
{{- include "trimtab.binding" (dict "home" $home "name" "trimtab-kube-scheduler" "role" "system:kube-scheduler") }}
{{- include "trimtab.binding" (dict "home" $home "name" "trimtab-volume-scheduler" "role" "system:volume-scheduler") }}
{{- include "trimtab.binding" (dict "home" $home "name" "trimtab-authentication-reader" "namespace" "kube-system" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
