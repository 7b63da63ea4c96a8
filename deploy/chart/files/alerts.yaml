# Rules about an app or a pool drop the worker's own labels, so that they keep firing when it moves to another worker.
# They pass over shadow mode, in which Setpoint is in charge of nothing.
groups:
  - name: setpoint.workers
    rules:
      - alert: SetpointDown
        expr: absent(setpoint_partitions{state="live"} > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is deciding, so every count stands still.
          description: A worker's /readyz says what it is waiting for, and `setpoint doctor` checks Kafka and Redis.

      - alert: SetpointPartitionStuck
        expr: sum by (namespace) (setpoint_partitions{state!="live"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partitions that do not decide: {{ $value }}."
          description: Their apps and pools stand still. The worker's /readyz and its log name the cause.

      - alert: SetpointDecisionsLate
        expr: max by (namespace) (setpoint_tick_overdue_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Decisions are {{ $value | humanizeDuration }} late."
          description: If the consumer lag is growing, add workers. If not, look at Kafka and Redis.

      - alert: SetpointFault
        expr: sum by (namespace) (increase(setpoint_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker met an error of its own.
          description: Only one app or pool is affected. The worker's log names it and has the traceback.

      - alert: SetpointEventsRejected
        expr: sum by (namespace, cause) (rate(setpoint_rejections_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events keep being rejected ({{ $labels.cause }})."
          description: The rejected topic holds each one, with the reason.

  - name: setpoint.owners
    rules:
      - alert: SetpointMetricsStale
        expr: max by (namespace, owner, deployment) (setpoint_owner_condition{mode="active", type="MetricsStale"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No metrics come from {{ $labels.owner }}/{{ $labels.deployment }}."
          description: Its count no longer follows its load. The scraper's log names each source that fails.

      - alert: SetpointActuatorSilent
        expr: max by (namespace, owner, deployment) (setpoint_owner_condition{mode="active", type="ActuatorSilent"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No actuator reports on {{ $labels.owner }}{{ with $labels.deployment }}/{{ . }}{{ end }}."
          description: Check that one is running, that its allow-lists cover this, and that it may read the workload.

      - alert: SetpointFailing
        expr: >-
          max by (namespace, owner, deployment, type) (setpoint_owner_condition{mode="active",
            type=~"CommandFailed|ConfigNotConverging|DecisionFailed|LevelNotMet|ObserveFailed|PolicyDelayed|PolicyFailed|ReplicasFailing|RolledBack"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.owner }}{{ with $labels.deployment }}/{{ . }}{{ end }} has the condition {{ $labels.type }}."
          description: "`setpoint status {{ $labels.owner }}` gives the cause."

      - alert: SetpointAtRisk
        expr: >-
          max by (namespace, owner, deployment, type) (setpoint_owner_condition{mode="active",
            type=~"TooManySources|WillNotDrain|WorkerBehind"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.owner }}{{ with $labels.deployment }}/{{ . }}{{ end }} still scales, but has {{ $labels.type }}."
          description: "`setpoint status {{ $labels.owner }}` says what may be lost."

      - alert: SetpointHeldBack
        expr: >-
          max by (namespace, owner, deployment, type) (setpoint_owner_condition{mode="active",
            type=~"AtMax|BudgetLimited|CostCapped|Infeasible|PoolMissing|WaitingForCapacity"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.owner }}{{ with $labels.deployment }}/{{ . }}{{ end }} cannot grow ({{ $labels.type }})."
          description: "`setpoint status {{ $labels.owner }}` names the limit."

      - alert: SetpointReplicasMissing
        expr: max by (namespace, owner, deployment) (setpoint_owner_condition{mode="active", type="ReplicasNotReady"})
        for: 10m
        labels: {severity: warning, app: "{{ $labels.owner }}"}
        annotations:
          summary: "{{ $labels.owner }}/{{ $labels.deployment }} is short of its target."
          description: Replicas were ordered but are not ready. Look for Pods that are pending or crashing.

      - alert: SetpointPinForgotten
        expr: max by (namespace, owner, deployment) (setpoint_owner_condition{mode="active", type="Pinned"})
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.owner }}/{{ $labels.deployment }} has been pinned for a day."
          description: "`setpoint unpin {{ $labels.owner }}/{{ $labels.deployment }}` lets it scale again."
