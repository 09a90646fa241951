{{/* What the server's pods and the drain's have in common. */}}
{{- define "trimtab.podSettings" -}}
serviceAccountName: trimtab
priorityClassName: {{ .Values.priorityClassName | default "trimtab" | quote }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift assigns the IDs and refuses any others, except in these namespaces. */}}
  {{- if or (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) (has .Release.Namespace (list "default" "kube-system")) }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- if or (.Values.config.recording).path (.Values.config.model).store }}
  # So that a volume for recordings or models can be written.
  fsGroup: 65532
  {{- end }}
  {{- end }}
  seccompProfile:
    type: RuntimeDefault
nodeSelector:
  {{- merge (deepCopy .Values.nodeSelector) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- $tolerations := .Values.tolerations }}
{{- if eq .Values.attach "control-plane" }}
{{- range list "node-role.kubernetes.io/control-plane" "CriticalAddonsOnly" }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end }}
{{- end }}
{{- with $tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Keeps a pod to the released image's architectures, unless `nodeSelector` names one. */}}
{{- define "trimtab.nodeAffinity" -}}
{{- $architectures := get .Values.nodeSelector "kubernetes.io/arch" | list | compact | default (list "amd64" "arm64") -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: kubernetes.io/arch, operator: In, values: {{ toJson $architectures }}}
          {{- if .onControlPlane }}
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
          {{- end }}
{{- end }}

{{- define "trimtab.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "trimtab.image" -}}
{{- $repository := required "set image.repository to where you pushed the image: see docs/install.md" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "trimtab.container" -}}
{{ include "trimtab.image" . }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef:
        fieldPath: metadata.name
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.extraEnvFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{ include "trimtab.confinement" . }}
{{- end }}
