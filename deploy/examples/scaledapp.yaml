# Scales the Deployment in vllm.yaml. Apply it in the same namespace.
apiVersion: setpoint.dev/v1alpha1
kind: ScaledApp
metadata:
  name: chat
spec:
  deployments:
    llm:
      workload: {kind: Deployment, name: vllm}
      min_replicas: 1
      max_replicas: 8
      policy: {max_ttft: 2.5s, max_tpot: 100ms}
