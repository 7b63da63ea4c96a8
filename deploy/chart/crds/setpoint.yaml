# `make docs` draws this file from the structs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scaledapps.setpoint.dev
spec:
  group: setpoint.dev
  names:
    categories:
    - setpoint
    kind: ScaledApp
    plural: scaledapps
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.target
      name: Target
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.attention
      name: Attention
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Setpoint app, which has the name of this object.
        properties:
          spec:
            description: Deployments that are applied, and may be scaled, together.
            properties:
              deployments:
                additionalProperties:
                  description: One scaled service.
                  properties:
                    config:
                      description: Settings of the serving backend to keep in step.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    config_rules:
                      description: How the backend treats them.
                      properties:
                        immutable:
                          description: An apply that changes one is refused.
                          items:
                            maxLength: 253
                            minLength: 1
                            type: string
                          type: array
                        input_only:
                          description: Never reported back, so sent on an edit and never for drift.
                          items:
                            maxLength: 253
                            minLength: 1
                            type: string
                          type: array
                        requires:
                          additionalProperties:
                            items:
                              maxLength: 253
                              minLength: 1
                              type: string
                            type: array
                          description: The paths that must be set whenever a path is.
                          type: object
                        unordered:
                          description: Lists whose order means nothing.
                          items:
                            maxLength: 253
                            minLength: 1
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    control:
                      description: '`count` says how many. `replicas` also starts and stops each one.'
                      enum:
                      - count
                      - replicas
                      type: string
                    fallback_replicas:
                      description: A floor while no source is fresh.
                      maximum: 1000000
                      minimum: 0
                      nullable: true
                      type: integer
                    initial_replicas:
                      description: The first target. Left out, it is what already runs.
                      maximum: 1000000
                      minimum: 0
                      nullable: true
                      type: integer
                    max_replicas:
                      description: The highest target, spares included.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    min_replicas:
                      description: The lowest target.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    mode:
                      description: '`active`, or `shadow`: decide and show it, but send no commands.'
                      enum:
                      - active
                      - shadow
                      type: string
                    overprovision:
                      description: Spares, added after `min_replicas`.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    policy:
                      description: May be left out when the bounds are equal or the app has a policy.
                      nullable: true
                      properties:
                        activation_scale:
                          description: The fewest replicas while there is any load.
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        aggregation_function:
                          description: How the window is reduced.
                          enum:
                          - max
                          - mean
                          - min
                          type: string
                        behavior:
                          description: Stabilisation windows and rate limits.
                          nullable: true
                          properties:
                            scaleDown:
                              description: The rules for shrinking.
                              properties:
                                policies:
                                  description: 'Left out: as in Kubernetes.'
                                  items:
                                    properties:
                                      periodSeconds:
                                        description: The period.
                                        x-kubernetes-preserve-unknown-fields: true
                                      type:
                                        description: The unit of `value`.
                                        enum:
                                        - Percent
                                        - Pods
                                        type: string
                                      value:
                                        description: The largest change within the period.
                                        maximum: 1000000
                                        minimum: 1
                                        type: integer
                                    required:
                                    - type
                                    - value
                                    - periodSeconds
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxItems: 16
                                  type: array
                                selectPolicy:
                                  description: Which of the limits holds.
                                  enum:
                                  - Disabled
                                  - Max
                                  - Min
                                  type: string
                                stabilizationWindowSeconds:
                                  description: 'Left out: 0 going up, 300 going down.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                tolerance:
                                  description: The tolerance in this direction.
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            scaleUp:
                              description: The rules for growing.
                              properties:
                                policies:
                                  description: 'Left out: as in Kubernetes.'
                                  items:
                                    properties:
                                      periodSeconds:
                                        description: The period.
                                        x-kubernetes-preserve-unknown-fields: true
                                      type:
                                        description: The unit of `value`.
                                        enum:
                                        - Percent
                                        - Pods
                                        type: string
                                      value:
                                        description: The largest change within the period.
                                        maximum: 1000000
                                        minimum: 1
                                        type: integer
                                    required:
                                    - type
                                    - value
                                    - periodSeconds
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxItems: 16
                                  type: array
                                selectPolicy:
                                  description: Which of the limits holds.
                                  enum:
                                  - Disabled
                                  - Max
                                  - Min
                                  type: string
                                stabilizationWindowSeconds:
                                  description: 'Left out: 0 going up, 300 going down.'
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                                tolerance:
                                  description: The tolerance in this direction.
                                  nullable: true
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        capacity_rps:
                          description: A first guess at the requests a second that a replica serves.
                          maximum: 1e+18
                          minimum: 1e-06
                          nullable: true
                          type: number
                        downscale_delay:
                          description: How long fewer replicas must be wanted.
                          x-kubernetes-preserve-unknown-fields: true
                        downscale_delay_s:
                          description: How long fewer replicas must be wanted.
                          x-kubernetes-preserve-unknown-fields: true
                        downscale_delay_seconds:
                          description: How long fewer replicas must be wanted.
                          x-kubernetes-preserve-unknown-fields: true
                        downscale_to_zero_delay_s:
                          description: The same, for the step from one to zero.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        downscaling_factor:
                          description: Multiplies each step down.
                          maximum: 1000
                          nullable: true
                          type: number
                        enable_scale_to_zero:
                          description: Whether the last replica may go.
                          type: boolean
                        interval:
                          description: The time between calls.
                          x-kubernetes-preserve-unknown-fields: true
                        look_back_period_s:
                          description: The window over the load; 0 takes the latest samples.
                          x-kubernetes-preserve-unknown-fields: true
                        max_scale_down_rate:
                          description: The fewest to want, as a divisor of the ready ones.
                          maximum: 1000000.0
                          type: number
                        max_scale_up_rate:
                          description: The most replicas to want, as a multiple of the ready ones.
                          maximum: 1000000.0
                          type: number
                        max_tpot:
                          description: A request whose mean time for a token is longer is slow.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        max_ttft:
                          description: A request whose first token takes longer is late.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        max_wait:
                          description: Without `max_ttft`, a request that waits longer is late.
                          x-kubernetes-preserve-unknown-fields: true
                        metric:
                          description: The load, or the rate of requests.
                          enum:
                          - concurrency
                          - rps
                          type: string
                        metrics:
                          description: The largest proposal wins.
                          items:
                            properties:
                              name:
                                description: '`load`, `rate` or the name of a gauge.'
                                maxLength: 253
                                minLength: 1
                                type: string
                              target:
                                description: 'The value to hold it at: a number, or a quantity such as `50m`.'
                                x-kubernetes-preserve-unknown-fields: true
                              type:
                                description: Whether `target` is for each replica, or for the metric as it is.
                                enum:
                                - AverageValue
                                - Value
                                type: string
                            required:
                            - name
                            - target
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 16
                          minItems: 1
                          type: array
                        name:
                          description: The name under which the workers have it registered.
                          maxLength: 253
                          minLength: 1
                          type: string
                        objective:
                          description: The share of requests that must be on time.
                          type: number
                        panic_threshold_percentage:
                          description: Panic when this share of the ready replicas is wanted.
                          maximum: 1000000.0
                          type: number
                        panic_window_percentage:
                          description: The panic window, as a share of the stable one.
                          maximum: 100
                          minimum: 1
                          type: number
                        params:
                          description: Handed to it as `ctx.params`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        scale_down_delay:
                          description: Keep the highest count wanted within this time.
                          x-kubernetes-preserve-unknown-fields: true
                        scale_to_zero_grace_period:
                          description: The wait before the last replica goes.
                          x-kubernetes-preserve-unknown-fields: true
                        scale_to_zero_pod_retention_period:
                          description: The same; the longer of the two holds.
                          x-kubernetes-preserve-unknown-fields: true
                        stable_window:
                          description: The window that normally decides.
                          x-kubernetes-preserve-unknown-fields: true
                        startup:
                          description: A first guess at a replica's start-up time, which is then learned.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                        target:
                          description: 'What one replica can take. Left out: 100, or 200 for `rps`.'
                          maximum: 1e+18
                          minimum: 1e-06
                          nullable: true
                          type: number
                        target_ongoing_requests:
                          description: Load for each replica.
                          maximum: 1e+18
                          minimum: 1e-06
                          type: number
                        target_qps_per_replica:
                          description: Requests a second for each replica.
                          maximum: 1e+18
                          minimum: 1e-06
                          type: number
                        target_utilization_percentage:
                          description: The share of `target` to aim for.
                          maximum: 100
                          minimum: 1
                          type: number
                        timeout:
                          description: A call that takes longer has failed. At most 10s.
                          x-kubernetes-preserve-unknown-fields: true
                        tolerance:
                          description: A value this close to its target changes nothing.
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          enum:
                          - predictive
                          - ray
                          - skypilot
                          - hpa
                          - kpa
                          - custom
                          type: string
                        upscale_delay:
                          description: How long more replicas must be wanted.
                          x-kubernetes-preserve-unknown-fields: true
                        upscale_delay_s:
                          description: How long more replicas must be wanted.
                          x-kubernetes-preserve-unknown-fields: true
                        upscale_delay_seconds:
                          description: How long more replicas must be wanted.
                          x-kubernetes-preserve-unknown-fields: true
                        upscaling_factor:
                          description: Multiplies each step up.
                          maximum: 1000
                          nullable: true
                          type: number
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    pool:
                      description: Where its capacity comes from.
                      nullable: true
                      type: string
                    price:
                      description: The cost of a replica-hour. It makes the deployment one of the `variants`.
                      maximum: 1e+18
                      minimum: 1e-06
                      nullable: true
                      type: number
                    priority:
                      description: When its pool is short of room, a higher one is served first.
                      minimum: -2147483648
                      type: integer
                    prometheus:
                      description: What to read from Prometheus.
                      properties:
                        gauges:
                          additionalProperties:
                            maxLength: 10000
                            minLength: 1
                            type: string
                          description: A PromQL query for each gauge, by name.
                          type: object
                        sources:
                          description: Gateways, or replicas.
                          items:
                            description: Series that Prometheus has scraped. Each Pod or instance among them is one source.
                            properties:
                              mapping:
                                description: 'Which metrics to read, such as `envoy`. Left out: `scrape.mapping`.'
                                nullable: true
                                type: string
                              match:
                                additionalProperties:
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                description: The labels that its series have.
                                type: object
                            required:
                            - match
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 8
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    resources:
                      additionalProperties:
                        maximum: 10000000000000.0
                        minimum: 0
                        type: number
                      description: What one replica needs.
                      type: object
                    roles:
                      additionalProperties:
                        description: One kind of member in a replica that is a group.
                        properties:
                          count:
                            description: How many members have this role.
                            maximum: 256
                            minimum: 1
                            type: integer
                          resources:
                            additionalProperties:
                              maximum: 10000000000000.0
                              minimum: 0
                              type: number
                            description: What one member needs.
                            type: object
                          template:
                            description: Handed to the actuator.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      description: Makes each replica a group.
                      type: object
                    rollout:
                      description: How replicas move to a new version.
                      properties:
                        max_surge:
                          description: Live replicas allowed above the target. A share rounds up.
                          x-kubernetes-preserve-unknown-fields: true
                        max_unavailable:
                          description: Ready replicas allowed below it. A share rounds down.
                          x-kubernetes-preserve-unknown-fields: true
                        ordinals:
                          description: The lowest free, or the highest plus one.
                          enum:
                          - dense
                          - monotonic
                          type: string
                        partition:
                          description: Ordinals below this keep their version.
                          x-kubernetes-preserve-unknown-fields: true
                        rollback_after:
                          description: Failures before the last good version returns.
                          maximum: 1000000
                          minimum: 1
                          nullable: true
                          type: integer
                        start_timeout:
                          description: A replica that is not ready by then has failed.
                          x-kubernetes-preserve-unknown-fields: true
                        strategy:
                          description: A few at a time, or a whole new set.
                          enum:
                          - blue_green
                          - rolling
                          type: string
                        unready_timeout:
                          description: So has one that stays unready this long. Left out, 5m or `start_timeout` if less.
                          nullable: true
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    schedules:
                      description: Other bounds at set times.
                      items:
                        description: Other bounds, for a while after each firing of a cron expression.
                        properties:
                          cron:
                            description: 'When it starts: five cron fields.'
                            maxLength: 253
                            minLength: 1
                            type: string
                          duration:
                            description: How long it lasts, in elapsed time.
                            nullable: true
                            x-kubernetes-preserve-unknown-fields: true
                          end:
                            description: 'When it ends: five cron fields. Give this or `duration`.'
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          max_replicas:
                            description: Replaces the deployment's maximum.
                            maximum: 1000000
                            minimum: 0
                            nullable: true
                            type: integer
                          min_replicas:
                            description: Replaces the deployment's minimum.
                            maximum: 1000000
                            minimum: 0
                            nullable: true
                            type: integer
                          timezone:
                            description: An IANA zone, such as `Europe/Paris`.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - cron
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 32
                      type: array
                    spot:
                      description: Prefer spot instances.
                      nullable: true
                      properties:
                        base_on_demand:
                          description: This many always run on demand.
                          maximum: 1000000
                          minimum: 0
                          type: integer
                        fallback:
                          description: Cover spot replicas that are not ready with on-demand ones.
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    stale_after:
                      description: A source that has been silent this long no longer counts.
                      x-kubernetes-preserve-unknown-fields: true
                    template:
                      description: 'Handed to the actuator. This and those below are for `control: replicas`.'
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    version:
                      description: Left out, a hash of `template`, `roles` and `resources`.
                      nullable: true
                      x-kubernetes-preserve-unknown-fields: true
                    weight:
                      description: Its share of the pool among equal priorities.
                      maximum: 1e+18
                      minimum: 1e-06
                      type: number
                    workload:
                      description: What the actuator acts on.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - max_replicas
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: By name.
                type: object
              policy:
                description: '`custom`, `ratio` or `variants`, over its deployments.'
                nullable: true
                properties:
                  denominator:
                    description: The other, such as `decode`.
                    type: string
                  downscale_delay:
                    description: How long fewer replicas must be wanted.
                    x-kubernetes-preserve-unknown-fields: true
                  interval:
                    description: The time between calls.
                    x-kubernetes-preserve-unknown-fields: true
                  max_ratio:
                    description: The most. Left out, it equals `min_ratio`.
                    maximum: 1e+18
                    minimum: 1e-06
                    nullable: true
                    type: number
                  max_total:
                    description: A cap on the two together.
                    maximum: 1000000
                    minimum: 0
                    nullable: true
                    type: integer
                  max_tpot:
                    description: A request whose mean time for a token is longer is slow.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  max_ttft:
                    description: A request whose first token takes longer is late.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  max_wait:
                    description: Without `max_ttft`, a request that waits longer is late.
                    x-kubernetes-preserve-unknown-fields: true
                  min_ratio:
                    description: The fewest of the first for each of the second.
                    maximum: 1e+18
                    minimum: 1e-06
                    type: number
                  name:
                    description: The name under which the workers have it registered.
                    maxLength: 253
                    minLength: 1
                    type: string
                  numerator:
                    description: One deployment, such as `prefill`.
                    type: string
                  objective:
                    description: The share of requests that must be on time.
                    type: number
                  params:
                    description: Handed to it as `ctx.params`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  startup:
                    description: A first guess at a replica's start-up time, which is then learned.
                    nullable: true
                    x-kubernetes-preserve-unknown-fields: true
                  timeout:
                    description: A call that takes longer has failed. At most 10s.
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    enum:
                    - custom
                    - ratio
                    - variants
                    type: string
                  upscale_delay:
                    description: How long more replicas must be wanted.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - deployments
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What Setpoint wants for the app or the pool, and what it has seen.
            properties:
              attention:
                description: The types of the conditions that need attention.
                nullable: true
                type: string
              capacity:
                additionalProperties:
                  type: number
                description: The resources that a pool has.
                type: object
              conditions:
                description: Accepted, Ready, and each of Setpoint's that holds.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deployments:
                additionalProperties:
                  properties:
                    lastScale:
                      nullable: true
                      properties:
                        detail:
                          type: string
                        reason:
                          type: string
                        time:
                          type: string
                      required:
                      - time
                      - reason
                      - detail
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    mode:
                      type: string
                    ready:
                      nullable: true
                      type: integer
                    replicas:
                      nullable: true
                      type: integer
                    target:
                      nullable: true
                      type: integer
                  required:
                  - mode
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: By name.
                type: object
              observedGeneration:
                description: The generation that the conditions are about.
                type: integer
              ready:
                description: How many of them are ready.
                nullable: true
                type: integer
              target:
                description: The replicas of all its deployments, or the instances, that are wanted.
                nullable: true
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitypools.setpoint.dev
spec:
  group: setpoint.dev
  names:
    categories:
    - setpoint
    kind: CapacityPool
    plural: capacitypools
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.target
      name: Target
      type: integer
    - jsonPath: .status.ready
      name: Ready
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.attention
      name: Attention
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Setpoint pool, which has the name of this object.
        properties:
          spec:
            properties:
              backoff:
                description: How long a failed type is first avoided. It doubles, up to 30m.
                x-kubernetes-preserve-unknown-fields: true
              boot_timeout:
                description: The wait for an allocated instance to run.
                x-kubernetes-preserve-unknown-fields: true
              capacity:
                additionalProperties:
                  maximum: 10000000000000.0
                  minimum: 0
                  type: number
                description: What there is to divide. With `node_selector`, the most to use.
                type: object
              consolidate_after:
                description: Replicas may be moved off an instance unchanged for this long. Null is never.
                nullable: true
                x-kubernetes-preserve-unknown-fields: true
              drain_timeout:
                description: The wait for a drain, before terminating anyway.
                x-kubernetes-preserve-unknown-fields: true
              idle_timeout:
                description: An instance that has been idle this long is drained.
                x-kubernetes-preserve-unknown-fields: true
              max_concurrent_launches:
                description: The most instances in `requested` at once.
                maximum: 1000000
                minimum: 1
                type: integer
              max_disruption:
                description: Instances that consolidation may empty at once.
                x-kubernetes-preserve-unknown-fields: true
              max_hourly_cost:
                description: Never pay more, counting those on their way.
                maximum: 1e+18
                minimum: 0
                nullable: true
                type: number
              max_instances:
                description: Never have more, counting those on their way.
                maximum: 1000000
                minimum: 0
                type: integer
              mode:
                enum:
                - active
                - shadow
                - active
                - shadow
                type: string
              node_selector:
                description: A Kubernetes label selector. The actuator reports the capacity of the Nodes that match.
                maxLength: 4096
                minLength: 1
                nullable: true
                type: string
              node_types:
                additionalProperties:
                  description: One kind of instance that a pool may launch.
                  properties:
                    market:
                      description: How it is bought.
                      enum:
                      - on_demand
                      - spot
                      type: string
                    max:
                      description: Never have more.
                      maximum: 1000000
                      minimum: 0
                      nullable: true
                      type: integer
                    min:
                      description: Keep this many, even when idle.
                      maximum: 1000000
                      minimum: 0
                      type: integer
                    price:
                      description: The cost of an instance-hour.
                      maximum: 1e+18
                      minimum: 0
                      type: number
                    resources:
                      additionalProperties:
                        maximum: 10000000000000.0
                        minimum: 0
                        type: number
                      description: What one instance offers.
                      type: object
                    template:
                      description: Handed to the actuator.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - resources
                  - price
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: By name.
                type: object
              request_timeout:
                description: The wait for the cloud to allocate an instance.
                x-kubernetes-preserve-unknown-fields: true
              spot_spread:
                description: 0.2 spreads over spot types that cost up to 20% above the cheapest.
                maximum: 10
                minimum: 0
                type: number
              terminate_timeout:
                description: The wait for a termination, before trying again.
                x-kubernetes-preserve-unknown-fields: true
            required: []
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What Setpoint wants for the app or the pool, and what it has seen.
            properties:
              attention:
                description: The types of the conditions that need attention.
                nullable: true
                type: string
              capacity:
                additionalProperties:
                  type: number
                description: The resources that a pool has.
                type: object
              conditions:
                description: Accepted, Ready, and each of Setpoint's that holds.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deployments:
                additionalProperties:
                  properties:
                    lastScale:
                      nullable: true
                      properties:
                        detail:
                          type: string
                        reason:
                          type: string
                        time:
                          type: string
                      required:
                      - time
                      - reason
                      - detail
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    mode:
                      type: string
                    ready:
                      nullable: true
                      type: integer
                    replicas:
                      nullable: true
                      type: integer
                    target:
                      nullable: true
                      type: integer
                  required:
                  - mode
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: By name.
                type: object
              observedGeneration:
                description: The generation that the conditions are about.
                type: integer
              ready:
                description: How many of them are ready.
                nullable: true
                type: integer
              target:
                description: The replicas of all its deployments, or the instances, that are wanted.
                nullable: true
                type: integer
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
