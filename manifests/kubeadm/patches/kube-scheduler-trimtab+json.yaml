# Starts the static-pod scheduler with /etc/kubernetes/trimtab/scheduler.yaml.
# It appends, so the flags and mounts that kubeadm writes stay as they are.
- op: add
  path: /spec/containers/0/command/-
  value: --config=/etc/kubernetes/trimtab/scheduler.yaml
- op: add
  path: /spec/containers/0/volumeMounts/-
  value: {name: trimtab, mountPath: /etc/kubernetes/trimtab, readOnly: true}
- op: add
  path: /spec/volumes/-
  value:
    name: trimtab
    hostPath: {path: /etc/kubernetes/trimtab, type: Directory}
