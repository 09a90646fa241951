{{- define "trimtab.usesTls" -}}
{{- if or (eq .Values.attach "service") .Values.webhook.enabled }}true{{ end }}
{{- end }}

{{/*
The data of the two Secrets, as YAML. Those in the cluster are kept, since the scheduler holds a
copy. The CA's key is thrown away: nobody can issue another certificate that may bind.
*/}}
{{- define "trimtab.certificates" -}}
{{- if not (hasKey .Values "issued") }}
{{- $server := (lookup "v1" "Secret" .Release.Namespace "trimtab-tls").data }}
{{- $client := (lookup "v1" "Secret" .Release.Namespace "trimtab-client-tls").data }}
{{- if not (and $server $client) }}
{{- $days := int .Values.tls.days }}
{{- $ca := genCAWithKey "trimtab CA" $days (genPrivateKey "ecdsa") }}
{{- $host := include "trimtab.host" . }}
{{- $server = genSignedCertWithKey $host nil (list $host) $days $ca (genPrivateKey "ecdsa") }}
{{- $client = genSignedCertWithKey "kube-scheduler" nil nil $days $ca (genPrivateKey "ecdsa") }}
{{- $server = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $server.Cert) "tls.key" (b64enc $server.Key) }}
{{- $client = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $client.Cert) "tls.key" (b64enc $client.Key) }}
{{- end }}
{{- /* Remembered, so that the webhook's configuration gets the same CA. */}}
{{- $_ := set .Values "issued" (dict "trimtab-tls" $server "trimtab-client-tls" $client) }}
{{- end }}
{{- toYaml .Values.issued }}
{{- end }}
