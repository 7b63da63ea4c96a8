app: chat
deployments:
  llm:
    mode: shadow    # decide, but change nothing
    workload: {namespace: prod, kind: Deployment, name: vllm}
    min_replicas: 1
    max_replicas: 8
    policy: {max_ttft: 2.5s, max_tpot: 100ms}    # the time to the first token, and for each later one
