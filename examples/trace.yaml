# For trace_to_metrics.py. The delays are short because the trace is sped up.
app: chat
deployments:
  llm:
    min_replicas: 1
    max_replicas: 50
    policy:
      type: ray
      target_ongoing_requests: 5
      look_back_period_s: 2
      upscale_delay_s: 0
      downscale_delay_s: 2
