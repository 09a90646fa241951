# The ServiceMonitor, alerts and dashboard, to add to any base. Needs the Prometheus operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
