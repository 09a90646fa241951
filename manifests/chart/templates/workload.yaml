{{- $addresses := include "trimtab.addresses" . | fromYaml }}
{{- $onControlPlane := eq .Values.attach "control-plane" }}
{{- $withScheduler := eq .Values.attach "second-scheduler" }}
apiVersion: apps/v1
kind: {{ $onControlPlane | ternary "DaemonSet" "Deployment" }}
metadata:
  name: trimtab
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  {{- if not $onControlPlane }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "trimtab.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "trimtab.labels" (list (include "trimtab.selector" . | fromYaml) .Values.podLabels) | nindent 8 }}
      annotations:
        {{- /* Both programs read their configuration once, so a change must replace the pods. */}}
        {{- $checksum := print (include "trimtab.config" .) (include "trimtab.schedulerConfig" .) | sha256sum }}
        {{- $own := dict "trimtab.dev/config-checksum" $checksum "trimtab.dev/migrate" "false" "kubectl.kubernetes.io/default-container" "trimtab" }}
        {{- merge $own .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "trimtab.podSettings" . | nindent 6 }}
      {{- if $onControlPlane }}
      # Shares loopback with the node's own scheduler.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      affinity:
        {{- include "trimtab.nodeAffinity" (dict "Values" .Values "onControlPlane" $onControlPlane) | nindent 8 }}
        {{- if not $onControlPlane }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "trimtab.selector" . | nindent 20 }}
        {{- end }}
      containers:
        - name: trimtab
          args: [serve, --config, /etc/trimtab/config/config.yaml]
          {{- include "trimtab.container" . | nindent 10 }}
          ports:
            - name: admin
              containerPort: {{ $addresses.admin.port }}
            {{- if eq .Values.attach "service" }}
            - name: extender
              containerPort: {{ $addresses.extender.port }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - name: webhook
              containerPort: {{ $addresses.webhook.port }}
            {{- end }}
          {{- /* The kubelet would probe the pod's first address, which a port on one address may not be. */}}
          {{- $probeHost := "" }}
          {{- with $addresses.admin.host }}{{ $probeHost = printf ", host: %q" . }}{{ end }}
          livenessProbe:
            httpGet: {path: /healthz, port: admin{{ $probeHost }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin{{ $probeHost }}}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - name: config
              mountPath: /etc/trimtab/config
              readOnly: true
            {{- if include "trimtab.usesTls" . }}
            - name: tls
              mountPath: /etc/trimtab/tls
              readOnly: true
            {{- end }}
            {{- if (.Values.checkpoint).enabled }}
            - name: checkpoint-tls
              mountPath: /etc/trimtab/checkpoint
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if $withScheduler }}
        {{- /* Managed clusters add to the version, as in v1.34.1-eks-113cf36, and Argo CD may leave out the patch. */}}
        {{- $cluster := semver (regexFind "[0-9]+([.][0-9]+){1,2}" .Capabilities.KubeVersion.Version) }}
        {{- $tag := .Values.secondScheduler.image.tag | default (printf "v%d.%d.%d" $cluster.Major $cluster.Minor $cluster.Patch) }}
        {{- /* /healthz passes even if the scheduler cannot read the cluster, but /readyz came only in 1.31. */}}
        {{- $minor := regexFind "^v?1[.][0-9]+" $tag | splitList "." | last | default $cluster.Minor | int }}
        {{- $readiness := ge $minor 31 | ternary "/readyz" "/healthz" }}
        - name: kube-scheduler
          image: {{ printf "%s:%s" .Values.secondScheduler.image.repository $tag | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/trimtab/scheduler/scheduler.yaml
            - --secure-port={{ .Values.ports.scheduler }}
          resources:
            {{- toYaml .Values.secondScheduler.resources | nindent 12 }}
          {{- include "trimtab.confinement" . | nindent 10 }}
          ports:
            - name: scheduler
              containerPort: {{ .Values.ports.scheduler }}
          livenessProbe:
            httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ $readiness }}, port: scheduler, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - name: scheduler
              mountPath: /etc/trimtab/scheduler
              readOnly: true
        {{- end }}
      volumes:
        - name: config
          configMap:
            name: trimtab
        {{- if $withScheduler }}
        - name: scheduler
          configMap:
            name: trimtab-scheduler
        {{- end }}
        {{- if include "trimtab.usesTls" . }}
        - name: tls
          secret:
            secretName: trimtab-tls
        {{- end }}
        {{- if (.Values.checkpoint).enabled }}
        - name: checkpoint-tls
          secret:
            secretName: trimtab-checkpoint-tls
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
