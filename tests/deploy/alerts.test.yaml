rule_files: [../../deploy/chart/files/alerts.yaml]

tests:
  - name: a healthy system, with a short rebalance, a short climb and a shadow deployment, wakes nobody
    interval: 1m
    input_series:
      - {series: 'setpoint_partitions{state="live"}', values: "12+0x9 0 12+0x60"}
      - {series: 'setpoint_partitions{state="loading"}', values: "0+0x9 12 0+0x60"}
      - {series: setpoint_tick_overdue_seconds, values: "0+0x9 40 0+0x60"}
      - {series: setpoint_faults_total, values: "3+0x70"}
      - {series: 'setpoint_rejections_total{cause="malformed"}', values: "1+0x9 2+0x60"}
      - {series: 'setpoint_owner_condition{owner="chat", deployment="llm", mode="active", type="AtMax"}', values: "1+0x9 stale"}
      - {series: 'setpoint_owner_condition{owner="chat", deployment="llm", mode="active", type="Pinned"}', values: "1+0x70"}
      - {series: 'setpoint_owner_condition{owner="trial", mode="shadow", type="MetricsStale"}', values: "1+0x70"}
      - {series: 'setpoint_owner_condition{owner="trial", mode="shadow", type="ActuatorSilent"}', values: "1+0x70"}
      - {series: 'setpoint_owner_condition{owner="trial", mode="shadow", type="PolicyFailed"}', values: "1+0x70"}
      - {series: 'setpoint_owner_condition{owner="trial", mode="shadow", type="AtMax"}', values: "1+0x70"}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 70m
        exp_samples: []

  - name: the last worker goes
    interval: 1m
    input_series:
      - {series: 'setpoint_partitions{state="live"}', values: "12+0x4 stale"}
    alert_rule_test:
      - {alertname: SetpointDown, eval_time: 6m, exp_alerts: []}
      - alertname: SetpointDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is deciding, so every count stands still.
              description: A worker's /readyz says what it is waiting for, and `setpoint doctor` checks Kafka and Redis.

  - name: a worker in trouble
    interval: 1m
    input_series:
      - {series: 'setpoint_partitions{state="live"}', values: "11+0x30"}
      - {series: 'setpoint_partitions{state="halted"}', values: "1+0x30"}
      - {series: 'setpoint_tick_overdue_seconds{partition="3"}', values: "0+60x30"}
      - {series: setpoint_faults_total, values: "0+0x19 1+0x10"}
      - {series: 'setpoint_rejections_total{cause="malformed"}', values: "0+5x30"}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="SetpointPartitionStuck"}', value: 1}
          - {labels: '{alertname="SetpointDecisionsLate"}', value: 1}
          - {labels: '{alertname="SetpointFault"}', value: 1}
          - {labels: '{alertname="SetpointEventsRejected"}', value: 1}

  - name: an app that moves to another worker keeps its timer
    interval: 1m
    input_series:
      - {series: 'setpoint_owner_condition{pod="a", owner="chat", deployment="llm", mode="active", type="MetricsStale"}', values: "1 1 1 stale"}
      - {series: 'setpoint_owner_condition{pod="b", owner="chat", deployment="llm", mode="active", type="MetricsStale"}', values: "_ _ _ 1 1 1"}
    alert_rule_test:
      - alertname: SetpointMetricsStale
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, owner: chat, deployment: llm}
            exp_annotations:
              summary: No metrics come from chat/llm.
              description: Its count no longer follows its load. The scraper's log names each source that fails.

  - name: apps and pools in trouble
    interval: 1m
    input_series:
      - {series: 'setpoint_partitions{state="live"}', values: "12+0x1500"}
      - {series: 'setpoint_owner_condition{owner="gpu", mode="active", type="ActuatorSilent"}', values: "1+0x1500"}
      - {series: 'setpoint_owner_condition{owner="gpu", mode="active", type="CostCapped"}', values: "1+0x1500"}
      - {series: 'setpoint_owner_condition{owner="chat", deployment="llm", mode="active", type="RolledBack"}', values: "1+0x1500"}
      - {series: 'setpoint_owner_condition{owner="chat", deployment="llm", mode="active", type="WillNotDrain"}', values: "1+0x1500"}
      - {series: 'setpoint_owner_condition{owner="chat", deployment="llm", mode="active", type="Pinned"}', values: "1+0x1500"}
      - {series: 'setpoint_owner_condition{owner="chat", deployment="llm", mode="active", type="ReplicasNotReady"}', values: "_x20 1+0x1480"}
    alert_rule_test:
      - alertname: SetpointHeldBack
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, owner: gpu, type: CostCapped}
            exp_annotations:
              summary: gpu cannot grow (CostCapped).
              description: "`setpoint status gpu` names the limit."
      - alertname: SetpointReplicasMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, app: chat, owner: chat, deployment: llm}
            exp_annotations:
              summary: chat/llm is short of its target.
              description: Replicas were ordered but are not ready. Look for Pods that are pending or crashing.
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 24h
        exp_samples:
          - {labels: '{alertname="SetpointActuatorSilent"}', value: 1}
          - {labels: '{alertname="SetpointFailing"}', value: 1}
          - {labels: '{alertname="SetpointAtRisk"}', value: 1}
          - {labels: '{alertname="SetpointHeldBack"}', value: 1}
          - {labels: '{alertname="SetpointReplicasMissing"}', value: 1}
          - {labels: '{alertname="SetpointPinForgotten"}', value: 1}
