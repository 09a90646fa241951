{{/* trimtab's configuration: the user's, under the keys that must match the pod. */}}
{{- define "trimtab.config" -}}
{{- $addresses := include "trimtab.addresses" . | fromYaml }}
{{- $pair := dict "certFile" "/etc/trimtab/tls/tls.crt" "keyFile" "/etc/trimtab/tls/tls.key" }}
{{- $extender := dict "listen" $addresses.extender.listen }}
{{- if eq .Values.attach "service" }}
{{- $_ := set $extender "tls" (merge (dict "clientCaFile" "/etc/trimtab/tls/ca.crt") $pair) }}
{{- end }}
{{- $config := mergeOverwrite (deepCopy .Values.config) (dict "extender" $extender "admin" (dict "listen" $addresses.admin.listen)) }}
{{- if eq .Values.attach "second-scheduler" }}
{{- $name := .Values.secondScheduler.name }}
{{- $_ := set $config "secondScheduler" (dict "name" $name "leaseNamespace" .Release.Namespace "leaseName" "trimtab-scheduler") }}
{{- $config = merge $config (dict "rebalancer" (dict "schedulerNames" (list $name))) }}
{{- else if .Values.webhook.enabled }}
{{- fail "webhook.enabled needs attach: second-scheduler" }}
{{- end }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $config "webhook" (merge (dict "listen" $addresses.webhook.listen) $pair) }}
{{- end }}
{{- if (.Values.checkpoint).enabled }}
{{- $config = mergeOverwrite $config (dict "rebalancer" (dict "checkpoint" (dict "tlsDir" "/etc/trimtab/checkpoint"))) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The configuration of the scheduler that calls trimtab. scheduler-config/ explains the keys. */}}
{{- define "trimtab.schedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
{{- if eq .Values.attach "second-scheduler" }}
clientConnection:
  kubeconfig: ""
leaderElection:
  leaderElect: true
  resourceName: trimtab-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
{{- with .Values.secondScheduler.percentageOfNodesToScore }}
percentageOfNodesToScore: {{ . }}
{{- end }}
profiles:
  - schedulerName: {{ .Values.secondScheduler.name | quote }}
{{- else }}
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
leaderElection:
  leaderElect: true
profiles:
  - schedulerName: default-scheduler
{{- end }}
extenders:
  - {{ include "trimtab.extenderEndpoint" . | indent 4 | trim }}
    {{- if not .Values.prioritizeOnly }}
    filterVerb: filter
    {{- end }}
    prioritizeVerb: prioritize
    weight: 4
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
  {{- if not .Values.prioritizeOnly }}
  - {{ include "trimtab.extenderEndpoint" . | indent 4 | trim }}
    bindVerb: bind
    ignorable: true
    httpTimeout: 10s
  {{- end }}
{{- end }}

{{- define "trimtab.extenderEndpoint" -}}
{{- $extender := (include "trimtab.addresses" . | fromYaml).extender }}
{{- if eq .Values.attach "service" }}
{{- $host := .Values.service.clusterIP | default (include "trimtab.host" .) -}}
urlPrefix: https://{{ contains ":" $host | ternary (printf "[%s]" $host) $host }}:{{ $extender.port }}
enableHTTPS: true
tlsConfig:
  serverName: {{ include "trimtab.host" . }}
  caFile: /etc/kubernetes/trimtab/ca.crt
  certFile: /etc/kubernetes/trimtab/tls.crt
  keyFile: /etc/kubernetes/trimtab/tls.key
{{- else -}}
urlPrefix: http://{{ $extender.listen }}
{{- end }}
{{- end }}
