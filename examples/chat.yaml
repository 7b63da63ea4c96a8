# One model behind a gateway. Setpoint finds the cheapest count that keeps the service level.
app: chat
deployments:
  llm:
    workload: {namespace: prod, kind: Deployment, name: vllm}
    min_replicas: 0
    max_replicas: 50
    fallback_replicas: 4  # if the metrics stop
    policy:
      capacity_rps: 10    # what one replica can serve
      max_wait: 2s
      objective: 0.99     # of requests wait less than that
