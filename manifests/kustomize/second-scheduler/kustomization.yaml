# A second kube-scheduler with trimtab as its sidecar, for pods with `schedulerName: trimtab`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
