# Rendered from manifests/chart by scripts/render-manifests. Do not edit.
---
# Generated from src/live/api/pod_migration.rs by `UPDATE_CRDS=1 scripts/test crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podmigrations.trimtab.dev
spec:
  group: trimtab.dev
  names:
    kind: PodMigration
    plural: podmigrations
    shortNames:
    - pmig
    singular: podmigration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.podName
      name: Pod
      type: string
    - jsonPath: .status.plan.strategy
      name: Strategy
      type: string
    - jsonPath: .status.plan.source
      name: From
      type: string
    - jsonPath: .status.plan.target
      name: To
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.replacement.node
      name: Landed
      priority: 1
      type: string
    - jsonPath: .status.predictedGain
      name: Predicted
      priority: 1
      type: number
    - jsonPath: .status.measuredGain
      name: Measured
      priority: 1
      type: number
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One move of a pod to another node. Unless its strategy is Checkpoint, a move is
          a restart.
        properties:
          spec:
            description: Which pod to move, and optionally where and how. It cannot be changed.
            properties:
              podName:
                description: A pod in the namespace of this PodMigration.
                maxLength: 253
                pattern: ^[a-z0-9][-a-z0-9.]*$
                type: string
              podUID:
                description: If given, no other pod of that name is moved.
                maxLength: 128
                nullable: true
                type: string
              strategy:
                description: The one that suits the pod if absent.
                enum:
                - Evict
                - Surge
                - Recreate
                - Checkpoint
                - null
                nullable: true
                type: string
              targetNode:
                description: The best node if absent.
                maxLength: 253
                nullable: true
                type: string
            required:
            - podName
            type: object
            x-kubernetes-validations:
            - message: the spec of a PodMigration is immutable
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              checkpoint:
                description: What has become of the pod's memory, under the experimental strategy Checkpoint.
                nullable: true
                properties:
                  cause:
                    description: Why it was lost.
                    nullable: true
                    type: string
                  frozen:
                    description: When the container was frozen, by its node's clock.
                    format: date-time
                    nullable: true
                    type: string
                  lostWorkMillis:
                    description: >-
                      How long the old container ran after its checkpoint. It is 0 if it stayed
                      frozen to its end.
                    format: int64
                    nullable: true
                    type: integer
                  pauseMillis:
                    description: From then until the restored container ran, by the other node's clock.
                    format: int64
                    nullable: true
                    type: integer
                  sizeBytes:
                    format: int64
                    nullable: true
                    type: integer
                  state:
                    enum:
                    - Taking
                    - Transferred
                    - Restored
                    - Lost
                    type: string
                  transferMillis:
                    format: int64
                    nullable: true
                    type: integer
                required:
                - state
                type: object
              measuredGain:
                description: >-
                  The fall in the cost of the two nodes, from the plan until a while after the
                  move.
                format: double
                nullable: true
                type: number
              message:
                nullable: true
                type: string
              phase:
                enum:
                - Pending
                - Planned
                - Surging
                - Evicting
                - Replacing
                - RollingBack
                - Succeeded
                - Blocked
                - Failed
                type: string
              phaseSince:
                description: MicroTime is version of Time with microsecond level precision.
                format: date-time
                nullable: true
                type: string
              plan:
                nullable: true
                properties:
                  controllerUID:
                    nullable: true
                    type: string
                  costBefore:
                    description: The cost of the two nodes when the plan was made.
                    format: double
                    type: number
                  made:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  podUID:
                    type: string
                  replicas:
                    description: How many pods the workload had.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  scheduler:
                    type: string
                  source:
                    type: string
                  strategy:
                    enum:
                    - Evict
                    - Surge
                    - Recreate
                    - Checkpoint
                    type: string
                  target:
                    type: string
                  workloadKind:
                    type: string
                  workloadName:
                    type: string
                  youngestCreated:
                    description: >-
                      When the workload's youngest pods were created. The replacement is a pod that
                      came after them.
                    format: date-time
                    type: string
                  youngestUIDs:
                    items:
                      type: string
                    type: array
                required:
                - costBefore
                - made
                - podUID
                - replicas
                - scheduler
                - source
                - strategy
                - target
                - workloadKind
                - workloadName
                - youngestCreated
                - youngestUIDs
                type: object
              predictedGain:
                description: >-
                  The fall in the cluster's cost that the model expected.
                  docs/reference/migration.md gives the unit.
                format: double
                nullable: true
                type: number
              reason:
                description: Why the move waits, or how it ended, in one word.
                nullable: true
                type: string
              replacement:
                nullable: true
                properties:
                  bound:
                    description: When it was first seen on its node.
                    format: date-time
                    nullable: true
                    type: string
                  name:
                    type: string
                  node:
                    nullable: true
                    type: string
                required:
                - name
                type: object
              reviewed:
                description: Whether the gain and the workload's health have been looked at.
                nullable: true
                type: boolean
              savedPod:
                description: >-
                  For Recreate, the pod as JSON, if the move ended and it could not be created
                  again. trimtab never creates a pod from this.
                nullable: true
                type: string
            required:
            - phase
            type: object
        required:
        - spec
        title: PodMigration
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: trimtab
  labels:
    app.kubernetes.io/name: trimtab
# The highest outside the system's own classes, which some clusters keep to kube-system.
value: 1000000000
description: Keeps trimtab and its scheduler from being preempted by the pods that they place.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: trimtab
      app.kubernetes.io/component: server
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 9090
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
      app.kubernetes.io/component: server
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
data:
  config.yaml: |
    admin:
      listen: '[::]:9090'
    extender:
      listen: 127.0.0.1:8888
      mode: active
    rebalancer:
      mode: dry-run
      schedulerNames:
      - trimtab
    secondScheduler:
      leaseName: trimtab-scheduler
      leaseNamespace: kube-system
      name: trimtab
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-scheduler
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection:
      kubeconfig: ""
    leaderElection:
      leaderElect: true
      resourceName: trimtab-scheduler
      resourceNamespace: "kube-system"
    profiles:
      - schedulerName: "trimtab"
    extenders:
      - urlPrefix: http://127.0.0.1:8888
        filterVerb: filter
        prioritizeVerb: prioritize
        weight: 4
        nodeCacheCapable: true
        ignorable: true
        httpTimeout: 1s
      - urlPrefix: http://127.0.0.1:8888
        bindVerb: bind
        ignorable: true
        httpTimeout: 10s
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab
  labels:
    app.kubernetes.io/name: trimtab
rules:
  - apiGroups: [""]
    resources: ["nodes","pods"]
    verbs: ["get","list","watch"]
  - apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["list","watch"]
  - apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["get"]
  - apiGroups: [""]
    resources: ["pods/binding"]
    verbs: ["create"]
  - apiGroups: ["trimtab.dev"]
    resources: ["podmigrations"]
    verbs: ["list","watch"]
  - apiGroups: ["trimtab.dev"]
    resources: ["podmigrations"]
    verbs: ["get"]
  - apiGroups: ["trimtab.dev"]
    resources: ["podmigrations"]
    verbs: ["patch","delete"]
  - apiGroups: ["trimtab.dev"]
    resources: ["podmigrations/status"]
    verbs: ["update"]
  - apiGroups: ["events.k8s.io"]
    resources: ["events"]
    verbs: ["create"]
  - apiGroups: ["events.k8s.io"]
    resources: ["events"]
    verbs: ["patch"]
  - apiGroups: ["metrics.k8s.io"]
    resources: ["nodes","pods"]
    verbs: ["list"]
  - apiGroups: ["resource.k8s.io"]
    resources: ["deviceclasses"]
    verbs: ["list"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-plan
  labels:
    app.kubernetes.io/name: trimtab
rules:
  - apiGroups: [""]
    resources: ["persistentvolumeclaims","persistentvolumes"]
    verbs: ["list","watch"]
  - apiGroups: ["apps"]
    resources: ["deployments","replicasets","statefulsets"]
    verbs: ["list","watch"]
  - apiGroups: ["autoscaling"]
    resources: ["horizontalpodautoscalers"]
    verbs: ["list","watch"]
  - apiGroups: ["policy"]
    resources: ["poddisruptionbudgets"]
    verbs: ["list","watch"]
  - apiGroups: ["karpenter.sh"]
    resources: ["nodepools"]
    verbs: ["list"]
  - apiGroups: [""]
    resources: ["services"]
    verbs: ["list"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trimtab
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-plan
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trimtab-plan
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-kube-scheduler
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-volume-scheduler
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
rules:
  - apiGroups: [""]
    resources: ["configmaps"]
    verbs: ["create"]
  - apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["trimtab-pause","trimtab-state"]
    verbs: ["get","list","watch"]
  - apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["trimtab-state"]
    verbs: ["patch"]
  - apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["trimtab-pause"]
    verbs: ["patch"]
  - apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["trimtab-moves"]
    verbs: ["get","patch"]
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    verbs: ["create"]
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["trimtab"]
    verbs: ["get","update"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab-scheduler-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
rules:
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["trimtab-scheduler"]
    verbs: ["list","watch"]
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["trimtab-scheduler"]
    verbs: ["get"]
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["trimtab-scheduler"]
    verbs: ["update"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trimtab
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-scheduler-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trimtab-scheduler-lease
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab-authentication-reader
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: trimtab
    namespace: "kube-system"
---
apiVersion: v1
kind: Service
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
spec:
  selector:
    app.kubernetes.io/name: trimtab
    app.kubernetes.io/component: server
  ports:
    - name: admin
      port: 9090
      targetPort: admin
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/component: server
        app.kubernetes.io/name: trimtab
      annotations:
        kubectl.kubernetes.io/default-container: trimtab
        trimtab.dev/config-checksum: 9e2d7c9e698b30730a8c117d5d23ef41883beac28a624d679899881034a5824a
        trimtab.dev/migrate: "false"
    spec:
      serviceAccountName: trimtab
      priorityClassName: "trimtab"
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/arch, operator: In, values: ["amd64","arm64"]}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: trimtab
                    app.kubernetes.io/component: server
      containers:
        - name: trimtab
          args: [serve, --config, /etc/trimtab/config/config.yaml]
          image: "trimtab:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          ports:
            - name: admin
              containerPort: 9090
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - name: config
              mountPath: /etc/trimtab/config
              readOnly: true
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          command: [kube-scheduler]
          args:
            - --config=/etc/trimtab/scheduler/scheduler.yaml
            - --secure-port=10259
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          ports:
            - name: scheduler
              containerPort: 10259
          livenessProbe:
            httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: scheduler, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - name: scheduler
              mountPath: /etc/trimtab/scheduler
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: trimtab
        - name: scheduler
          configMap:
            name: trimtab-scheduler
