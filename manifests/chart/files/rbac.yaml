# The RBAC rules of each feature. templates/rbac.yaml grants them when the values enable the feature, and
# `trimtab doctor`, which embeds this file, checks them when the config does.
#
# `requiredBy` makes `doctor` check a rule for the features that it lists, and not for the one that grants it.

place:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get], requiredBy: [evict]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [trimtab.dev], resources: [podmigrations], verbs: [list, watch]}
  # Every mode is granted the rest, to end the moves that an earlier mode left and to refuse new ones.
  - {apiGroups: [trimtab.dev], resources: [podmigrations], verbs: [get], requiredBy: []}
  - {apiGroups: [trimtab.dev], resources: [podmigrations], verbs: [patch, delete], requiredBy: [evict]}
  - {apiGroups: [trimtab.dev], resources: [podmigrations/status], verbs: [update], requiredBy: [evict]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create], requiredBy: [plan, recommend]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [patch], requiredBy: []}

# With usage from Prometheus, `doctor` still uses this to check its figures.
metricsApi:
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}

# These apply in trimtab's own namespace. RBAC cannot limit `create` to a name.
own:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-pause, trimtab-state], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-state], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-pause], verbs: [patch], requiredBy: []}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-moves], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trimtab], verbs: [get, update]}

plan:
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  # Moves keep to Karpenter's disruption budgets. Where they exist, the rebalancer itself reports a refusal.
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list], requiredBy: []}
  # `doctor` and `explain` name the workloads behind a Service that have no preStop hook.
  - {apiGroups: [""], resources: [services], verbs: [list], requiredBy: []}

evict:
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [trimtab.dev], resources: [podmigrations], verbs: [create]}
  # These tell whether a pod's replacement could be created.
  - {apiGroups: [""], resources: [limitranges, resourcequotas, serviceaccounts], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}

surge:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}

# The admission plugin OwnerReferencesPermissionEnforcement asks this of Surge. `doctor` tests for the plugin.
changeOwners:
  - {apiGroups: [""], resources: [pods], verbs: [delete]}

# These apply in each namespace of `rebalancer.allow.recreateIn`.
recreate:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps, services], verbs: [list]}

recommend:
  - {apiGroups: [trimtab.dev], resources: [servicescalers], verbs: [list]}
  - {apiGroups: [trimtab.dev], resources: [servicescalers/status], verbs: [patch]}
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
  # The score is kept against a target's HPA, and no target that has one is scaled.
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list], requiredBy: [scale]}

scale:
  - {apiGroups: ["*"], resources: ["*/scale"], verbs: [patch]}
  # The scaler sets the deletion cost of pods.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}

# A recording holds what governs each workload's requests, for `trimtab advise`. It is made without them too.
record:
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [list]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list]}
  - {apiGroups: [trimtab.dev], resources: [servicescalers], verbs: [list]}

# These tell which extended resources DRA provides, whose pods are kept from a second scheduler.
deviceClasses:
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list]}

# The last two apply only to the second scheduler's Lease, which the config names.
watchSchedulerLease:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get], requiredBy: []}

# The chart's second scheduler shares trimtab's service account. trimtab itself does not need this.
holdSchedulerLease:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [update]}
