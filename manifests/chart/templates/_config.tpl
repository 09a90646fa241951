{{/* trimtab's configuration: the user's, under the keys that must match the pod. */}}
{{- define "trimtab.config" -}}
{{- $ports := .Values.ports }}
{{- $pair := dict "certFile" "/etc/trimtab/tls/tls.crt" "keyFile" "/etc/trimtab/tls/tls.key" }}
{{- $extender := dict "listen" (printf "127.0.0.1:%d" (int $ports.extender)) }}
{{- if eq .Values.attach "service" }}
{{- $extender = dict "listen" (printf "0.0.0.0:%d" (int $ports.extender)) "tls" (merge (dict "clientCaFile" "/etc/trimtab/tls/ca.crt") $pair) }}
{{- end }}
{{- $config := mergeOverwrite (deepCopy .Values.config) (dict "extender" $extender "admin" (dict "listen" (printf "0.0.0.0:%d" (int $ports.admin)))) }}
{{- if eq .Values.attach "second-scheduler" }}
{{- $name := .Values.secondScheduler.name }}
{{- $_ := set $config "secondScheduler" (dict "name" $name "leaseNamespace" .Release.Namespace "leaseName" "trimtab-scheduler") }}
{{- $config = merge $config (dict "rebalancer" (dict "schedulerNames" (list $name))) }}
{{- else if .Values.webhook.enabled }}
{{- fail "webhook.enabled needs attach: second-scheduler" }}
{{- end }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $config "webhook" (merge (dict "listen" (printf "0.0.0.0:%d" (int $ports.webhook))) $pair) }}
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
{{- if eq .Values.attach "service" }}
{{- $host := .Values.service.clusterIP | default (include "trimtab.host" .) }}
  - urlPrefix: https://{{ contains ":" $host | ternary (printf "[%s]" $host) $host }}:{{ .Values.ports.extender }}
    enableHTTPS: true
    tlsConfig:
      serverName: {{ include "trimtab.host" . }}
      caFile: /etc/kubernetes/trimtab/ca.crt
      certFile: /etc/kubernetes/trimtab/tls.crt
      keyFile: /etc/kubernetes/trimtab/tls.key
{{- else }}
  - urlPrefix: http://127.0.0.1:{{ .Values.ports.extender }}
{{- end }}
{{- if .Values.prioritizeOnly }}
    prioritizeVerb: prioritize
{{- else }}
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
{{- end }}
    weight: 4
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
{{- end }}
