{{- if (.Values.checkpoint).enabled }}
{{- $home := .Release.Namespace }}
{{- $labels := dict "app.kubernetes.io/name" "trimtab-checkpoint" }}
{{- if eq .Values.tls.issuer "helm" }}
{{- /* A CA of its own, because a certificate of the other may bind pods. Its key is thrown away. */}}
{{- $data := (lookup "v1" "Secret" $home "trimtab-checkpoint-tls").data }}
{{- if not $data }}
{{- $days := int .Values.tls.days }}
{{- $ca := genCAWithKey "trimtab checkpoint CA" $days (genPrivateKey "ecdsa") }}
{{- $pair := genSignedCertWithKey "trimtab-checkpoint" nil (list "trimtab-checkpoint") $days $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: trimtab-checkpoint-tls
  {{- include "trimtab.metadata" . | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab-checkpoint
  {{- include "trimtab.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab-checkpoint
  {{- include "trimtab.metadata" . | nindent 2 }}
rules:
  # An agent reads the leader's record of a move, and finds the other node's agent.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-moves], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-checkpoint
  {{- include "trimtab.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trimtab-checkpoint}
subjects:
  - {kind: ServiceAccount, name: trimtab-checkpoint, namespace: {{ $home | quote }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: trimtab-checkpoint
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      serviceAccountName: trimtab-checkpoint
      priorityClassName: {{ .Values.priorityClassName | default "trimtab" | quote }}
      enableServiceLinks: false
      nodeSelector: {{ merge (deepCopy .Values.checkpoint.nodeSelector) (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson .Values.checkpoint.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      affinity:
        {{- include "trimtab.nodeAffinity" (dict "Values" .Values) | nindent 8 }}
      securityContext:
        # containerd's socket belongs to root, and whoever can use it is root on the node.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          {{- include "trimtab.image" . | nindent 10 }}
          args: [checkpoint-agent, --socket=/run/containerd.sock, --tls-dir=/etc/trimtab/checkpoint]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          {{- include "trimtab.confinement" . | nindent 10 }}
          ports:
            - {name: checkpoint, containerPort: 9444}
          volumeMounts:
            - {name: tls, mountPath: /etc/trimtab/checkpoint, readOnly: true}
            - {name: socket, mountPath: /run/containerd.sock}
            - {name: checkpoints, mountPath: /var/lib/trimtab/checkpoints}
            # The agent sets up a restored container's log, as the kubelet would.
            - {name: pod-logs, mountPath: /var/log/pods}
            - {name: log-links, mountPath: /var/log/containers}
      volumes:
        - name: tls
          secret: {secretName: trimtab-checkpoint-tls}
        - name: socket
          hostPath: {path: {{ .Values.checkpoint.containerdSocket | quote }}, type: Socket}
        - name: checkpoints
          hostPath: {path: /var/lib/trimtab/checkpoints, type: DirectoryOrCreate}
        - name: pod-logs
          hostPath: {path: /var/log/pods}
        - name: log-links
          hostPath: {path: /var/log/containers}
{{- end }}
