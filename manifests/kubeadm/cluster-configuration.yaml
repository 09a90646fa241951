# Merge this into the ClusterConfiguration in the ConfigMap kube-system/kubeadm-config.
# `kubeadm upgrade` and `kubeadm join` write the scheduler's manifest from there, so it lasts
# without the --patches flag. Use this or patches/, not both.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
scheduler:
  extraArgs:
    - name: config
      value: /etc/kubernetes/trimtab/scheduler.yaml
  extraVolumes:
    - name: trimtab
      hostPath: /etc/kubernetes/trimtab
      mountPath: /etc/kubernetes/trimtab
      pathType: Directory
      readOnly: true
