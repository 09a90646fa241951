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
