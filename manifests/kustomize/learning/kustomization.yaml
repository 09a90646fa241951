# The CronJob that records, trains and judges, to add to any base. It comes suspended, and promotes
# nothing: docs/reference/models.md describes the patch that changes both.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
