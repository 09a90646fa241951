# Generated from src/live/api/service_scaler.rs by `UPDATE_CRDS=1 scripts/test crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servicescalers.trimtab.dev
spec:
  group: trimtab.dev
  names:
    kind: ServiceScaler
    plural: servicescalers
    shortNames:
    - sscaler
    singular: servicescaler
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.minReplicas
      name: Min
      type: integer
    - jsonPath: .spec.maxReplicas
      name: Max
      type: integer
    - jsonPath: .status.currentReplicas
      name: Replicas
      type: integer
    - jsonPath: .status.recommendedReplicas
      name: Recommended
      type: integer
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Gives one service an agent that recommends or sets its replicas.
        properties:
          spec:
            description: What to scale, within which bounds, and by which signals.
            properties:
              behavior:
                description: Stabilization windows and step limits, as in a HorizontalPodAutoscaler.
                nullable: true
                properties:
                  scaleDown:
                    nullable: true
                    properties:
                      policies:
                        description: >-
                          Without any, a round at most doubles the replicas or adds 4, and removes at
                          most a quarter.
                        items:
                          description: The most that the replicas may change within a period.
                          properties:
                            periodSeconds:
                              format: int32
                              maximum: 1800.0
                              minimum: 1.0
                              type: integer
                            type:
                              enum:
                              - Pods
                              - Percent
                              type: string
                            value:
                              format: int32
                              minimum: 1.0
                              type: integer
                          required:
                          - periodSeconds
                          - type
                          - value
                          type: object
                        maxItems: 16
                        type: array
                      selectPolicy:
                        description: >-
                          Max takes the policy that allows the largest change, and Min the smallest.
                          Disabled allows none.
                        enum:
                        - Max
                        - Min
                        - Disabled
                        - null
                        nullable: true
                        type: string
                      stabilizationWindowSeconds:
                        description: >-
                          The replicas move only as far as every recommendation of this long agrees. The
                          default is 0 up, and 300 down.
                        format: int32
                        maximum: 3600.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tolerance:
                        description: >-
                          A quantity, such as "0.05". A change by no more than this share of the replicas
                          is not made.
                        nullable: true
                        pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?|\.[0-9]{1,9})[mun]?$
                        x-kubernetes-int-or-string: true
                    type: object
                  scaleUp:
                    nullable: true
                    properties:
                      policies:
                        description: >-
                          Without any, a round at most doubles the replicas or adds 4, and removes at
                          most a quarter.
                        items:
                          description: The most that the replicas may change within a period.
                          properties:
                            periodSeconds:
                              format: int32
                              maximum: 1800.0
                              minimum: 1.0
                              type: integer
                            type:
                              enum:
                              - Pods
                              - Percent
                              type: string
                            value:
                              format: int32
                              minimum: 1.0
                              type: integer
                          required:
                          - periodSeconds
                          - type
                          - value
                          type: object
                        maxItems: 16
                        type: array
                      selectPolicy:
                        description: >-
                          Max takes the policy that allows the largest change, and Min the smallest.
                          Disabled allows none.
                        enum:
                        - Max
                        - Min
                        - Disabled
                        - null
                        nullable: true
                        type: string
                      stabilizationWindowSeconds:
                        description: >-
                          The replicas move only as far as every recommendation of this long agrees. The
                          default is 0 up, and 300 down.
                        format: int32
                        maximum: 3600.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tolerance:
                        description: >-
                          A quantity, such as "0.05". A change by no more than this share of the replicas
                          is not made.
                        nullable: true
                        pattern: ^([0-9]{1,9}(\.[0-9]{1,9})?|\.[0-9]{1,9})[mun]?$
                        x-kubernetes-int-or-string: true
                    type: object
                type: object
              callerNamespaces:
                default: []
                description: >-
                  Other namespaces whose ServiceScalers may name this one as a dependency, and so
                  sway it.
                items:
                  maxLength: 63
                  type: string
                maxItems: 64
                type: array
              dependencies:
                default: []
                description: >-
                  The ServiceScalers of the services that this one calls, as `name` or
                  `namespace/name`.
                items:
                  maxLength: 317
                  type: string
                maxItems: 64
                type: array
              latencyObjective:
                description: For the figure that `queries.latency` gives, such as 250ms.
                nullable: true
                pattern: ^[1-9][0-9]{0,5}(ms|s)$
                type: string
              maxReplicas:
                format: int32
                maximum: 100000.0
                minimum: 1.0
                type: integer
              memoryTargetPercent:
                description: Keeps mean memory use under this percentage of the request, by adding replicas.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                nullable: true
                type: integer
              minReplicas:
                default: 1
                format: int32
                maximum: 100000.0
                minimum: 1.0
                type: integer
              mode:
                default: Recommend
                description: Recommend only reports. Active also sets the target's replicas.
                enum:
                - Recommend
                - Active
                type: string
              queries:
                description: PromQL that gives one series for the whole service.
                nullable: true
                properties:
                  errors:
                    description: The share of requests that fail, from 0 to 1.
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                  latency:
                    description: In seconds, the time spent in dependencies included.
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                  queue:
                    description: Requests that wait.
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                  rate:
                    description: Requests that arrive in a second.
                    maxLength: 4096
                    minLength: 1
                    nullable: true
                    type: string
                type: object
              schedules:
                default: []
                items:
                  description: >-
                    A higher minimum for some hours of the day. The highest of those that apply
                    holds.
                  properties:
                    days:
                      default: []
                      description: The days on which it begins; all if empty.
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      type: array
                    from:
                      description: Such as "08:00".
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                    minReplicas:
                      format: int32
                      maximum: 100000.0
                      minimum: 1.0
                      type: integer
                    timeZone:
                      description: Such as Europe/Berlin. The default is UTC.
                      maxLength: 64
                      nullable: true
                      type: string
                    to:
                      description: On the next day, unless it is later than `from`.
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                      type: string
                  required:
                  - from
                  - minReplicas
                  - to
                  type: object
                maxItems: 32
                type: array
              successPercent:
                description: >-
                  The share of requests that should arrive while the service meets its latency
                  objective. The default is 99.5.
                format: double
                maximum: 99.99
                minimum: 50.0
                nullable: true
                type: number
              target:
                description: An object in the same namespace that has a scale subresource.
                properties:
                  apiVersion:
                    default: apps/v1
                    maxLength: 317
                    pattern: ^([a-z0-9][-a-z0-9.]*/)?[a-z][-a-z0-9]*$
                    type: string
                  kind:
                    default: Deployment
                    maxLength: 63
                    pattern: ^[A-Za-z][A-Za-z0-9]*$
                    type: string
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9][-a-z0-9.]*$
                    type: string
                required:
                - name
                type: object
            required:
            - maxReplicas
            - target
            type: object
            x-kubernetes-validations:
            - message: minReplicas is above maxReplicas
              rule: self.minReplicas <= self.maxReplicas
            - message: latencyObjective needs queries.latency
              rule: "!has(self.latencyObjective) || (has(self.queries) && has(self.queries.latency))"
            - message: a schedule's minReplicas is above maxReplicas
              rule: "!has(self.schedules) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)"
          status:
            nullable: true
            properties:
              comparison:
                description: The score against the HorizontalPodAutoscaler that has the same target.
                nullable: true
                properties:
                  hpa:
                    properties:
                      replicaHours:
                        description: What it wanted.
                        format: double
                        type: number
                      shortSeconds:
                        description: How long the replicas that it would have had ready were too few for the load.
                        format: double
                        type: number
                    required:
                    - replicaHours
                    - shortSeconds
                    type: object
                  hpaName:
                    maxLength: 253
                    type: string
                  since:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                  trimtab:
                    properties:
                      replicaHours:
                        description: What it wanted.
                        format: double
                        type: number
                      shortSeconds:
                        description: How long the replicas that it would have had ready were too few for the load.
                        format: double
                        type: number
                    required:
                    - replicaHours
                    - shortSeconds
                    type: object
                required:
                - hpa
                - hpaName
                - since
                - trimtab
                type: object
              conditions:
                default: []
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              currentReplicas:
                format: int32
                nullable: true
                type: integer
              lastScaleTime:
                description: When trimtab last set the target's replicas.
                format: date-time
                nullable: true
                type: string
              learned:
                description: What the agent has learned, for the next leader.
                nullable: true
                properties:
                  queries:
                    description: A digest of spec.queries.
                    maxLength: 128
                    type: string
                  replicaMillicores:
                    description: The CPU request that its loads are counted in.
                    format: int64
                    type: integer
                  state:
                    maxLength: 16384
                    type: string
                  target:
                    maxLength: 317
                    type: string
                required:
                - queries
                - replicaMillicores
                - state
                - target
                type: object
              message:
                nullable: true
                type: string
              reason:
                description: Why that many, in one word.
                nullable: true
                type: string
              recommendedReplicas:
                format: int32
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ServiceScaler
        type: object
    served: true
    storage: true
    subresources:
      status: {}
