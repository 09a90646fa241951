{{- if and (include "trimtab.usesTls" .) (eq .Values.tls.issuer "cert-manager") }}
{{- $hours := mul .Values.tls.days 24 }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: trimtab-self-signed
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
# A CA of its own, because every client certificate that it signs may bind pods.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trimtab-ca
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  secretName: trimtab-ca
  isCA: true
  commonName: trimtab CA
  # Renewed with a third of this left, so it outlives all that it signs.
  duration: {{ max (mul $hours 3) 87600 }}h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: trimtab-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: trimtab-ca
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  ca: {secretName: trimtab-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trimtab-tls
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  secretName: trimtab-tls
  dnsNames: [{{ include "trimtab.host" . }}]
  usages: [digital signature, server auth]
  duration: {{ $hours }}h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: trimtab-ca}
{{- if eq .Values.attach "service" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trimtab-client-tls
  {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  secretName: trimtab-client-tls
  commonName: kube-scheduler
  usages: [digital signature, client auth]
  duration: {{ $hours }}h
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: trimtab-ca}
{{- end }}
{{- end }}
