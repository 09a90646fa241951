# A Deployment in kube-system that the default scheduler calls with a client certificate.
# Its pods wait for the Secret trimtab-tls: docs/install.md shows how to make it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
