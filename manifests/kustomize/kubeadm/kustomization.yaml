# trimtab on every control-plane node, where the static-pod scheduler reaches it on loopback.
# manifests/kubeadm has the patch for that scheduler.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rendered.yaml
