# As default-scheduler.yaml, with one call for each pod in place of three. Overloaded
# nodes get no points but are not ruled out, and pods get no trimtab.dev/decision.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
leaderElection:
  leaderElect: true
profiles:
  - schedulerName: default-scheduler
extenders:
  - urlPrefix: http://127.0.0.1:8888
    prioritizeVerb: prioritize
    weight: 4
    nodeCacheCapable: true
    ignorable: true
    httpTimeout: 1s
