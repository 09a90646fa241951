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
          status:
            nullable: true
            properties:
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
